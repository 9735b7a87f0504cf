"""`neotoma web`: its options, and its start and end."""

import json
import signal
import ssl

import pytest

from neotoma import Key, Reference
from neotoma._main import main
from neotoma_server import certificates
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.harness.web import Web
from tests.web.calling import SPACE, frames, http_client, ok, refusal

INFO = "/rpc/InstanceService/GetInfo"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--listen", "7412"], "HOST:PORT"),
        (["--listen", "0.0.0.0:0"], "tokens would travel in clear"),
        (["--listen", "{taken}"], "Cannot listen"),
        (["--allow-origin", "*"], "is not a site"),
        (["--allow-host", "*"], "is not a name"),
        (["--tls-cert", __file__], "Give both"),
        (["--tls-cert", __file__, "--tls-key", __file__], "not a PEM chain"),
    ],
)
def test_a_bad_option_is_explained(backend, capsys, options, complaint):
    options = [option.format(taken=backend.address) for option in options]
    with pytest.raises(SystemExit) as ended:
        main(["web", "--address", backend.address, "--listen", "127.0.0.1:0", *options])
    assert ended.value.code == 1
    assert complaint in capsys.readouterr().err


def test_over_tls_as_a_key_that_may_only_read_one_type(backend, owner, entity_type, tmp_path):
    viewer = Key.generate()
    viewer.save(tmp_path / "viewer.pem")
    owner.register_key(entity_type, viewer.public_key, allow=[f"read:{entity_type}"])
    hidden = owner.store("hidden", {"name": "Classified"}, key=entity_type).entity_id
    shown = owner.store(entity_type, {"about": Reference(hidden)}, key="visible")
    assert owner.search("visible", wait_seconds=30)
    certificates.make(tmp_path, [], replace=False)
    chain, key = map(str, certificates.paths_in(tmp_path))
    options = ["--space", SPACE, "--as", str(tmp_path / "viewer.pem")]
    with (
        Web(backend, *options, "--tls-cert", chain, "--tls-key", key) as web,
        http_client(web, verify=ssl.create_default_context(cafile=chain)) as browser,
    ):
        assert "Secure" in browser.get(web.link).headers["set-cookie"]
        for path in (
            "/",
            "/changes",
            f"/entities/{shown.entity_id}",
            "/search?q=visible classified",
        ):
            text = browser.get(path).text
            assert "visible</bdi>" in text and "Classified" not in text, path
        assert "This key may not do that" in browser.get("/keys").text
        form = {"observation": shown.observation_id, "once": entity_type}
        undo = browser.post("/undo", data=form, headers={"Origin": web.url})
        assert undo.status_code == 403


def test_the_api_outlasts_the_server_and_stops_with_a_stream_open(tmp_path):
    with Server(tmp_path) as server:
        token = server.client().token()
        with Web(server, "--api-only") as web, http_client(web, token) as api:
            assert web.link is None
            assert refusal(api.get("/keys")) == (404, "NO_SUCH_ROUTE")
            with api.stream("GET", "/v1/events") as response:
                server.kill()
                opening, *_, last = frames(response)
            assert json.loads(last["data"])["error"]["code"] == "UNAVAILABLE"
            assert refusal(api.post(INFO)) == (503, "UNREACHABLE")

            server.start()
            wait_until(lambda: api.post(INFO).is_success, "the connection to be made again")
            ok(api.post("/v1/entities", json={"type": "thing", "key": "a", "fields": {"n": 1}}))
            resume = {"Last-Event-ID": opening["id"]}
            with api.stream("GET", "/v1/events", headers=resume) as response:
                resumed = frames(response)
                assert any("thing_" in frame.get("data", "") for frame in resumed)
                assert web.stop(signal.SIGINT) == 130
                list(resumed)  # It ends cleanly.
            assert web.log_text() == ""
