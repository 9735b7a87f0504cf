"""One `neotoma mcp --listen`, and hosts with a credential each."""

import json
import signal

import httpx2
import pytest

from tests.harness.docs import running
from tests.harness.ports import LOOPBACK
from tests.mcp.hosts import NEW, OLD, Host, over_http, uri
from tests.mcp.owner import over_oauth
from tests.mcp.spelt import HELLO, READY, request, storing_numbers

pytestmark = [pytest.mark.one_engine, pytest.mark.filterwarnings("ignore:resources/")]


@pytest.fixture(scope="module")
def listening(shared_server):
    command = ["neotoma", "mcp", "--listen", f"{LOOPBACK}:0", "--json"]
    with running(command, shared_server.env) as process:
        yield json.loads(process.stdout.readline()), process.stdout
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


@pytest.fixture
def url(listening):
    return listening[0]["url"]


@pytest.fixture
def set_up(cli, url):
    return lambda name: cli.json("mcp-setup", name, "--url", url)["server"]


@pytest.fixture
def post(url):
    common = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    with httpx2.Client(headers=common, trust_env=False, timeout=60) as http:
        yield lambda text, headers: http.post(url, content=text, headers=headers)


def test_hosts_share_state_each_under_its_own_name(set_up, portal, name, entity_type):
    with (
        Host(portal, over_http, set_up(f"{name}-new"), mode=NEW) as new,
        Host(portal, over_http, set_up(f"{name}-old"), mode=OLD) as old,
    ):
        ada = new.store(entity_type, {"a": 1}, key="ada")
        new.subscribe(ada)
        old.call("update", id=ada, fields={"b": 2})
        assert new.next_update() == uri(ada)
        old.subscribe(ada)
        new.call("update", id=ada, fields={"c": 3})
        assert old.next_update() == uri(ada)
        writers = [each["by"] for each in old.read(ada)["provenance"]]
    assert writers == [f"{name}-new", f"{name}-old", f"{name}-new"]


def test_a_request_needs_its_own_credential_and_no_origin(set_up, post, name):
    own, other = set_up(name)["headers"], set_up(f"{name}-2")["headers"]
    secret = own["Authorization"].rpartition(".")[2]
    assert post(HELLO, {}).status_code == 401
    for wrong in (f"owner.{secret}", f"{name}.", f"nobody.{secret}", "no name"):
        assert post(HELLO, {"Authorization": f"Bearer {wrong}"}).status_code == 401
    assert post(HELLO, own | {"Origin": "https://example.com"}).status_code == 403

    session = {"Mcp-Session-Id": post(HELLO, own).headers["Mcp-Session-Id"]}
    ping = request("ping", {}, id=2)
    assert post(ping, other | session).status_code == 404
    assert post(ping, own | session).status_code == 200


def test_a_credential_ends_with_its_key(cli, set_up, post, portal, name):
    before = set_up(name)
    cli.text("key", "rotate", name)
    assert post(HELLO, before["headers"]).status_code == 401
    with Host(portal, over_http, set_up(name)) as host:
        host.call("schemas")
        cli.text("key", "revoke", name)
        assert "KEY_REVOKED" in host.error("schemas")


def test_the_printed_code_approves_a_host(cli, listening, portal, name, entity_type):
    first, output = listening
    with Host(portal, over_oauth, first["public_url"], first["approval_code"], name) as host:
        host.store(entity_type, {"a": 1}, key="ada")
    assert cli.json("list", entity_type)["provenance"]["a"]["writer"] == name
    second = json.loads(output.readline())
    assert second["approved"] == name and second["approval_code"] != first["approval_code"]


def test_numbers_are_stored_as_they_were_spelt(cli, set_up, post, name, entity_type):
    headers = set_up(name)["headers"]
    headers["Mcp-Session-Id"] = post(HELLO, headers).headers["Mcp-Session-Id"]
    post(READY, headers)
    post(storing_numbers(entity_type), headers)
    assert cli.json("list", entity_type)["fields"] == {"total": "19.90", "serial": 9007199254740993}
