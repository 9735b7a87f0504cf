"""Two servers on one Postgres, a peer on SQLite, and the faults that befall them.

Each fault is a context manager: it strikes on entry, and is mended on exit.
"""

import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import psycopg

from neotoma import NeotomaError
from tests.harness.limits import frozen, full_disk
from tests.harness.proxy import Proxy
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.peers.sites import Site
from tests.signals.caller import Caller

# Postgres may run under another account, out of reach of a file limit. So it only gives the error.
_FILL_POSTGRES = """
    CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
    CREATE TRIGGER no_space AFTER INSERT ON events EXECUTE FUNCTION no_space()
"""

_STALL_SECONDS = 1
_IMPATIENT = ("--stall-seconds", str(_STALL_SECONDS))


class Door(NamedTuple):
    server: Server
    proxy: Proxy

    def caller(self):
        return Caller(self.server, address=self.proxy.target)


class Deployment(ExitStack):
    def open(self, postgres, folder):
        self._postgres, self._url = postgres, postgres.create_database()
        self._to_postgres = self.enter_context(Proxy(self._url))
        first = self.enter_context(
            Server(folder / "cluster", self._to_postgres.target, options=_IMPATIENT)
        )
        peer = self.enter_context(Server(folder / "peer"))
        self.servers = [first, first.sibling(), peer]
        doors = [Door(each, self.enter_context(Proxy(each.address))) for each in self.servers]
        # By instance, the ways in.
        self.doors = {"cluster": doors[:2], "peer": doors[2:]}
        self._link = self.enter_context(Proxy(first.address))
        self.sites = {
            "cluster": Site("cluster", first, first.client()),
            "peer": Site("peer", peer, peer.client()),
        }
        self.sites["peer"].link(self.sites["cluster"], address=self._link.target)

    def faults(self):
        """For each kind of fault, its forms by name."""
        postgres, (first, second, peer) = self._postgres, self.servers
        to_clients = [door.proxy for doors in self.doors.values() for door in doors]
        return [
            {
                "kill -9 of the server that the peer dials": partial(_down, first, first.kill),
                "kill -9 of the other server": partial(_down, second, second.kill),
            },
            {"kill -9 of the peer": partial(_down, peer, peer.kill)},
            {"Postgres restarts": partial(_down, postgres, postgres.stop)},
            {
                "kill -9 of Postgres": partial(_down, postgres, postgres.kill),
                "Postgres quits at once": partial(_down, postgres, postgres.crash),
            },
            {
                "every connection cut": partial(_cut, self._to_postgres, *to_clients, self._link),
                "the database's connections cut": partial(_cut, self._to_postgres),
                "the clients' connections cut": partial(_cut, *to_clients),
                "the peer's link cut": partial(_cut, self._link),
            },
            {
                "the server that the peer dials frozen": lambda: _long(frozen(first.pid)),
                "the other server frozen": lambda: _long(frozen(second.pid)),
                "a server frozen for a moment": lambda: frozen(first.pid),
            },
            {
                "Postgres frozen": lambda: _long(postgres.frozen()),
                "Postgres frozen for a moment": postgres.frozen,
            },
            {"the peer frozen": lambda: _long(frozen(peer.pid))},
            {
                "the peer's disk full": lambda: full_disk(peer.pid),
                "the cluster's disks full": self._full_cluster,
            },
        ]

    def let_the_peer_catch_up(self):
        """Gives up quietly, since whether it did is for a guarantee to say."""
        with suppress(TimeoutError):
            wait_until(self._is_level, "the peer")

    def _is_level(self):
        try:
            return len({site.client.info().position for site in self.sites.values()}) == 1
        except NeotomaError as error:
            if error.code != "UNAVAILABLE":
                raise
            return False

    @contextmanager
    def _full_cluster(self):
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute(_FILL_POSTGRES)
            with full_disk(self.servers[0].pid), full_disk(self.servers[1].pid):
                yield
            connection.execute("DROP FUNCTION no_space CASCADE")


@contextmanager
def _down(process, end):
    end()
    yield
    process.start()


@contextmanager
def _long(freeze):
    """Until the others have given up on what is frozen."""
    with freeze:
        yield
        time.sleep(1.5 * _STALL_SECONDS)


@contextmanager
def _cut(*proxies):
    wait_until(lambda: sum(proxy.cut() for proxy in proxies), "a connection to cut")
    yield
