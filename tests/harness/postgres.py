"""A throwaway Postgres cluster, run from the machine's own programs."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import psutil
import psycopg
from psycopg import sql

from neotoma_server.store import shards
from neotoma_server.store.opening import migrate, open_database
from tests.harness.limits import frozen
from tests.harness.ports import LOOPBACK, free_port
from tests.harness.programs import postgres_folder
from tests.harness.waiting import wait_until

USER = "neotoma"


class Postgres:
    """A context manager: entering starts an empty cluster, and leaving removes it.

    Unless `durable`, it skips fsync. That still survives any process being killed, which is all
    that a test can do to it. Given a `primary`, it is a copy of that, and its streaming standby.
    """

    def __init__(
        self,
        *,
        durable: bool = False,
        primary: "Postgres | None" = None,
        programs: Path | None = None,
    ) -> None:
        self.programs = programs or postgres_folder()
        self.password: str = primary.password if primary else secrets.token_hex(16)
        self._primary = primary
        self.port = free_port()
        self._durable = durable
        self._account = _unprivileged_account()
        self._database_numbers = itertools.count(1)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        # Not pytest's tmp_path: another account could not reach that.
        self._folder = Path(tempfile.mkdtemp(prefix="neotoma-postgres-"))
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self._folder)

    @property
    def socket_folder(self) -> Path:
        return self._folder

    def start(self) -> None:
        """Start, or start again on the same port and data."""
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": self.socket_folder,
            "max_connections": 200,
            "fsync": "on" if self._durable else "off",
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        self._process = self._launch("postgres", "-D", "data", *flags)
        wait_until(self._is_ready, "Postgres to start")

    def stop(self) -> None:
        """Disconnect every client and shut down in good order."""
        self._end(signal.SIGINT)

    def crash(self) -> None:
        """Quit at once, so that the next start has to recover."""
        self._end(signal.SIGQUIT)

    def kill(self) -> None:
        """kill -9, all of its processes."""
        assert self._process
        self._process.send_signal(signal.SIGSTOP)  # So that it starts no more.
        for child in psutil.Process(self._process.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self._end(signal.SIGKILL)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """All of its processes."""
        assert self._process
        with frozen(self._process.pid), ExitStack() as children:
            for child in psutil.Process(self._process.pid).children():
                children.enter_context(frozen(child.pid))
            yield

    def query(self, statement: str) -> list[tuple[object, ...]]:
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def commit_only_with_a_standby(self) -> None:
        self.query("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.query("SELECT pg_reload_conf()")
        states = "SELECT sync_state FROM pg_stat_replication"
        wait_until(lambda: ("sync",) in self.query(states), "a synchronous standby")

    def create_database(self) -> str:
        """Make an empty database and return its URL."""
        name = f"neotoma_{next(self._database_numbers)}"
        self._execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.url(name)

    def drop_database(self, url: str) -> None:
        name = sql.Identifier(url.rpartition("/")[2])
        self._execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(name))

    def copy_database(self, url: str) -> str:
        """Dump a database that may be in use, restore it as a new one, and return that URL."""
        copy = self.create_database()
        dump = subprocess.check_output([self.programs / "pg_dump", "--format=custom", url])
        subprocess.run([self.programs / "pg_restore", f"--dbname={copy}"], input=dump, check=True)
        return copy

    def replace_database(self, url: str, *, by: str) -> None:
        """As in a failover: clients are disconnected, and come back to the other's data."""
        self.drop_database(url)
        names = (sql.Identifier(urlsplit(each).path[1:]) for each in (by, url))
        self._execute(sql.SQL("ALTER DATABASE {} RENAME TO {}").format(*names))

    def log_text(self) -> str:
        return (self._folder / "log").read_text(errors="replace")

    def _initialise(self) -> None:
        password_file = self._folder / "password"
        password_file.write_text(self.password)
        if self._account:
            for path in (self._folder, password_file):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        if self._primary:
            source = f"--dbname={self._primary.url('postgres')}"
            options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            if self._launch("pg_basebackup", "--pgdata=data", source, *options).wait():
                raise RuntimeError(f"pg_basebackup failed:\n{self.log_text()}")
            return
        initdb = self._launch(
            "initdb",
            "--pgdata=data",
            f"--username={USER}",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        )
        if initdb.wait():
            raise RuntimeError(f"initdb failed:\n{self.log_text()}")

    def _launch(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                [*_switch_to(self._account), self.programs / program, *arguments],
                cwd=self._folder,
                # On macOS, Postgres will not start without a valid locale.
                env={"PATH": os.environ.get("PATH", ""), "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _is_ready(self) -> bool:
        if self._process is None or self._process.poll() is not None:
            raise RuntimeError(f"Postgres did not start:\n{self.log_text()}")
        # The last line of this file is the status, and reading it disturbs nobody else's port.
        try:
            lines = (self._folder / "data/postmaster.pid").read_text().split()
        except FileNotFoundError:
            return False
        return lines[:1] == [str(self._process.pid)] and lines[-1] == "ready"

    def _end(self, how: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def _execute(self, statement: sql.Composed) -> None:
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def url(self, database: str) -> str:
        return f"postgresql://{USER}:{self.password}@{LOOPBACK}:{self.port}/{database}"


def _switch_to(account: pwd.struct_passwd | None) -> list[str]:
    """The start of a command. With `user=`, Popen makes a full fork, which gRPC may crash."""
    if account is None:
        return []
    switch = f"os.setgroups([]); os.setgid({account.pw_gid}); os.setuid({account.pw_uid})"
    return [
        sys.executable,
        "-ISc",
        f"import os, sys; {switch}; os.execv(sys.argv[1], sys.argv[1:])",
    ]


class NamedPostgres(Postgres):
    """A cluster that is running already. It gets new databases, which are dropped at the end.

    If the database in the URL has Citus, so does each new one, with the same workers.
    """

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._made: set[str] = set()
        self.password = self._url.password or ""

    def __enter__(self) -> Self:
        self._workers = None
        if self.query(shards.HAS_CITUS) == [(True,)]:
            self._workers = self.query("SELECT * FROM citus_get_active_worker_nodes()")
        return self

    def __exit__(self, *_: object) -> None:
        for url in list(self._made):
            self.drop_database(url)

    @property
    def programs(self) -> Path:  # type: ignore[override]
        return postgres_folder()

    def create_database(self) -> str:
        name = f"neotoma_test_{secrets.token_hex(6)}"
        self._on_every_node(f"CREATE DATABASE {name}")
        self._made.add(url := self.url(name))
        if self._workers is not None:
            self._distribute(url)
        return url

    def drop_database(self, url: str) -> None:
        self._on_every_node(f"DROP DATABASE IF EXISTS {urlsplit(url).path[1:]} WITH (FORCE)")
        self._made.discard(url)

    def replace_database(self, url: str, *, by: str) -> None:
        super().replace_database(url, by=by)
        self._made.add(url)

    def url(self, database: str) -> str:
        # Not `geturl`, which drops the slashes before an empty host, as of a socket.
        scheme, host, path, query, _ = self._url
        path = path if database == "postgres" else f"/{database}"
        return f"{scheme}://{host}{path}?{query}".removesuffix("?")

    def _on_every_node(self, statement: str) -> None:
        self.query(statement)
        if self._workers:
            self.query(f"SELECT run_command_on_workers('{statement}')")

    def _distribute(self, url: str) -> None:
        for host, port in [(None, None), *(self._workers or ())]:
            with psycopg.connect(url, host=host, port=port, autocommit=True) as node:
                node.execute("CREATE EXTENSION citus")
        with psycopg.connect(url, autocommit=True) as coordinator:
            for worker in self._workers or ():
                coordinator.execute("SELECT citus_add_node(%s, %s::integer)", worker)
        with closing(open_database(url, Path())) as database, database.migrating() as connection:
            migrate(connection)
            shards.allow_changes(connection)
            shards.distribute(connection)
            connection.commit()


def _unprivileged_account() -> pwd.struct_passwd | None:
    """Postgres refuses to run as root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")
