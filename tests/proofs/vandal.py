"""Changes a test server's database behind its back, and asks the server what it makes of that."""

from contextlib import closing, contextmanager

from sqlalchemy import delete, insert, select

from neotoma.v1.proof_service_pb2 import VerifyRequest
from neotoma.v1.proof_service_pb2_grpc import ProofServiceStub
from neotoma_server.maintenance.rebuild import rebuild
from neotoma_server.store import tables
from neotoma_server.store.opening import open_database
from tests.harness.wire import Signer, open_channel


def verified(server, space="default"):
    """The last message of Verify."""
    with open_channel(server) as channel:
        metadata = Signer(server).metadata
        *_, last = ProofServiceStub(channel).Verify(VerifyRequest(space=space), metadata=metadata)
    assert last.is_done
    return last


def assert_sound(server, space="default"):
    result = verified(server, space)
    assert not result.HasField("damage"), result.damage
    assert result.observations_checked == result.size
    return result


def assert_rebuilds_alike(instance, space):
    """For a log without erasures, whose events must come out the same to the byte."""

    def derived():
        with instance.database.reading() as connection:
            rows = Vandal(connection).rows
            versions = {r["entity_id"]: r["version"] for r in rows(tables.entities, space=space)}
            whole = (tables.events, tables.links, tables.index_entries)
            return versions, [rows(table, space=space) for table in whole]

    before = derived()
    assert rebuild(instance, space, lambda _position: None) > 0
    assert derived() == before


class Vandal:
    def __init__(self, connection):
        self.run = connection.execute
        self.sql = connection.exec_driver_sql

    def rows(self, table, **where):
        query = select(table).filter_by(**where).order_by(*table.primary_key)
        return [row._asdict() for row in self.run(query)]

    def everything(self, which=None):
        """But for the search indexes, which a server writes in the background."""
        wanted = which or tables.metadata.sorted_tables
        return {table: self.rows(table) for table in wanted if table not in tables.SEARCH}

    def put_back(self, table, rows):
        self.sql("BEGIN")
        self.run(delete(table))
        if rows:
            self.run(insert(table), rows)
        self.sql("COMMIT")


@contextmanager
def vandal_of(server):
    """The triggers that guard the log do not stop it."""
    database = open_database(server.database_url, server.data_dir)
    with closing(database), database.engine.connect() as connection:
        vandal = Vandal(connection)
        if server.database_url:
            vandal.sql("SET session_replication_role = replica")
        else:
            vandal.sql("PRAGMA synchronous = OFF")
            for (name,) in vandal.sql(
                "SELECT name FROM sqlite_master WHERE type = 'trigger'"
            ).all():
                vandal.sql(f"DROP TRIGGER {name}")
        yield vandal
