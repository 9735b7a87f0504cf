"""Deliveries to a receiver on loopback, which verifies them with the code in the manual."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.exceptions import InvalidSignature

from neotoma._mirrors import webhook
from tests.examples.test_examples import blocks
from tests.harness.ports import LOOPBACK

pytestmark = pytest.mark.one_engine


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((self.path, self.headers, body))
        answer = self.server.answers.pop(0) if self.server.answers else 204
        if answer == "silence":
            self.rfile.read()  # Until the sender hangs up.
        elif answer == "nonsense":
            self.wfile.write(b"nonsense\r\n")
        else:
            self.send_response(answer)
            self.send_header("location", "/elsewhere")
            if answer == 429:
                self.send_header("retry-after", "7")
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.requests, server.answers = [], []
        server.url = f"http://{LOOPBACK}:{server.server_port}/hook?secret=1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(webhook, "sleep", taken.append)
    return taken


@pytest.fixture
def command(receiver, entity_type):
    return "mirror", "--url", receiver.url, "--type", entity_type, "--from", "start", "--once"


def entities_sent(receiver):
    return [json.loads(body)["data"]["entity_id"] for *_, body in receiver.requests]


def test_events_arrive_signed_in_order_and_once(cli, client, entity_type, receiver, command):
    ada, bob = (client.store(entity_type, {"n": 1}, key=key).entity_id for key in "ab")
    assert cli.json(*command) == {"delivered": 2}
    client.link(ada, "knows", bob)
    client.store(f"{entity_type}x", {"n": 1}, key="out of scope")
    assert cli.json(*command) == {"delivered": 2}
    assert cli.json(*command) == {"delivered": 0}

    manual = {}
    exec(blocks("docs/signals.md", "python", under="Verifying")[0], manual)
    key = cli.text("mirror", "--print-key").strip()
    payloads = [manual["verified"](key, headers, body) for _, headers, body in receiver.requests]
    watched = cli.lines("watch", "--type", entity_type, "--from", "start", "--count", 4)
    assert [payload["data"] for payload in payloads] == watched
    assert payloads[3]["type"] == f"{entity_type}.link"
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 4
    _, headers, body = receiver.requests[0]
    with pytest.raises(InvalidSignature):
        manual["verified"](key, headers, body + b" ")


def test_the_cursor_stays_before_an_event_until_a_2xx(
    cli, client, entity_type, receiver, command, pauses
):
    ada, bob, eve = (client.store(entity_type, {"n": 1}, key=key).entity_id for key in "abc")
    receiver.answers += [200, 500, 307, 429, "nonsense"]
    error = cli.error(*command)
    assert "DELIVERY_FAILED" in error and "secret" not in error
    assert pauses == [pytest.approx(0.5, rel=0.2), pytest.approx(1, rel=0.2), 7]
    receiver.answers += [410]
    assert "asks the sender to stop" in cli.error(*command)
    assert cli.json(*command) == {"delivered": 2}
    assert entities_sent(receiver) == [ada, *[bob] * 6, eve]
    assert {path for path, *_ in receiver.requests} == {"/hook?secret=1"}
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 3


def test_a_silent_receiver_times_out(
    cli, client, entity_type, receiver, command, pauses, monkeypatch
):
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 0.05)
    client.store(entity_type, {"n": 1}, key="a")
    receiver.answers += ["silence"] * webhook.ATTEMPTS_WITH_ONCE
    assert "was silent" in cli.error(*command)


def test_without_once_it_keeps_trying(cli, client, entity_type, receiver, command, pauses):
    client.store(entity_type, {"n": 1}, key="a")
    receiver.answers += [503] * 14 + [410]
    cli.error(*command[:-1])
    assert (len(pauses), max(pauses) <= 300, pauses[-1] >= 240) == (14, True, True)


@pytest.mark.parametrize(
    "url", ["ftp://{}", "{}", "http:///", "http://me:pw@{}", "http://{}/a b", "http://{}99999"]
)
def test_a_bad_url_is_refused(cli, receiver, url):
    url = url.format(f"{LOOPBACK}:{receiver.server_port}")
    assert "url: " in cli.error("mirror", "--url", url, "--once")
