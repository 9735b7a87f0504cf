"""Logs are JSON lines that hold IDs, never values, tokens or passwords."""

import json
from urllib.parse import urlsplit

import grpc
import pytest

from neotoma import NeotomaError
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from tests.harness.limits import full_disk, needs_prlimit
from tests.harness.programs import INSTALLED
from tests.harness.server import Server
from tests.harness.wire import Signer, open_channel, text_facts
from tests.server.raw import Raw, refused

SECRET = "xyzzy"


@pytest.fixture
def server(database_url, tmp_path):
    """Not a fork, so that whatever a library says as it is imported is in the log too."""
    with Server(tmp_path, database_url, programs=INSTALLED) as started:
        yield started


def test_logs_hold_no_values_tokens_or_passwords(server):
    client = server.client()
    client.define_schema("patient", fields={"age": {"type": "integer"}})
    written = client.store(
        "patient", {"note": f"{SECRET} value"}, key=f"{SECRET} key", source=f"{SECRET} source"
    )
    client.update(written.entity_id, {"note": f"{SECRET} update"})
    with pytest.raises(NeotomaError):
        client.store("patient", {"age": f"{SECRET} refused"}, key="other")
    with pytest.raises(NeotomaError):
        client.store("patient", {"note": f"{SECRET} without identity"})

    token = Signer(server).token
    request = GetEntityRequest(entity_id=written.entity_id)
    with open_channel(server) as channel:
        get = EntityServiceStub(channel).GetEntity
        get(request, metadata=[("authorization", f"Bearer {token}")])
        for damaged in (token[:-8], f"{SECRET}.{SECRET}.{SECRET}"):
            with pytest.raises(grpc.RpcError):
                get(request, metadata=[("authorization", f"Bearer {damaged}")])
    server.stop()

    entries = [json.loads(line) for line in server.log_text().splitlines()]
    assert entries and all({"event", "level", "timestamp"} <= set(entry) for entry in entries)
    secrets = [SECRET, *(part[:40] for part in token.split(".")[1:])]
    if server.database_url:
        secrets.append(urlsplit(server.database_url).password)
    everything = server.log_text() + server.output_text()
    assert [secret for secret in secrets if secret in everything] == []


@pytest.mark.one_engine
@needs_prlimit
def test_a_log_that_cannot_be_written_changes_no_answer(shared_server, entity_type):
    raw = Raw(shared_server)
    write = raw.request([text_facts(entity_type, "a", {})])
    with raw.channel:
        with full_disk(shared_server.pid):
            with refused("ENTITY_NOT_FOUND"):
                raw.call("GetEntity", entity_id="no ID")
            with refused("DATABASE_UNAVAILABLE"):
                raw.call("Write", write)
        assert not raw.call("Write", write).replayed
        with refused("SPACE_NOT_FOUND"):
            raw.call("ListEntities", space=entity_type)
    assert shared_server.logged("refused")[-1]["reason"] == "SPACE_NOT_FOUND"
