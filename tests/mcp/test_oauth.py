"""OAuth: whole flows with the SDK's client, and single steps by hand where they must go wrong."""

import asyncio
import base64
import hashlib
import json
import socket
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp.client.oauth import InMemoryOAuthStore, OAuthError, ServerSettings

from neotoma import AsyncClient
from neotoma._listening import Listener
from neotoma._mcp.oauth import clients, seals, tokens
from neotoma._mcp.transports import Hosts, HttpServer
from neotoma_server import certificates
from tests.harness.browser import headless_browser
from tests.harness.ports import LOOPBACK
from tests.harness.programs import find_program
from tests.mcp.hosts import NEW, OLD, Host
from tests.mcp.owner import approval, over_oauth
from tests.mcp.spelt import HELLO

pytestmark = pytest.mark.one_engine
# Never visited: no client here that is given it follows redirects.
BACK = "https://host.example/callback"
VERIFIER = "v" * 50
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).rstrip(b"=")


class Site:
    """`neotoma mcp --listen`, in this process, and a host's requests to it."""

    def __init__(self, origin, oauth, http):
        self.origin, self.url, self.oauth, self.http = origin, oauth.url, oauth, http

    @property
    def code(self):
        return self.oauth.page.code

    def register(self, **metadata):
        usual = {"redirect_uris": [BACK], "token_endpoint_auth_method": "none"}
        return self.http.post("/register", json=usual | metadata)

    def ask(self, client_id=None, **query):
        self.client_id = client_id or self.register().json()["client_id"]
        usual = {"client_id": self.client_id, "response_type": "code", "redirect_uri": BACK}
        usual |= {"code_challenge": CHALLENGE.decode(), "state": "s", "resource": self.url}
        return self.http.get("/authorize", params=usual | query)

    def page(self, client_id=None, **query):
        return self.ask(client_id, **query).headers["location"]

    def approve(self, name, client_id=None, **choices):
        response = self.http.post(self.page(client_id), data=approval(self.code, name, **choices))
        return answer(response)["code"]

    def exchange(self, code, **form):
        usual = {"code": code, "code_verifier": VERIFIER, "redirect_uri": BACK}
        return self._token(grant_type="authorization_code", **usual | form)

    def refresh(self, given, **form):
        return self._token(grant_type="refresh_token", refresh_token=given["refresh_token"], **form)

    def status(self, given):
        headers = {"Authorization": f"Bearer {given['access_token']}"}
        headers["Accept"] = "application/json, text/event-stream"
        return self.http.post("/mcp", json=json.loads(HELLO), headers=headers).status_code

    def _token(self, **form):
        return self.http.post("/token", data={"client_id": self.client_id} | form).json()


def answer(response):
    return dict(httpx2.URL(response.headers["location"]).params)


@contextmanager
def serving(server, port=0, origin=None):
    listener = Listener.open(f"{LOOPBACK}:{port}", None, None, False)
    folder = server.data_dir
    hosts = Hosts(folder, lambda key: AsyncClient(server.address, key=key, data_dir=folder))
    oauth = hosts.offer_oauth(origin or listener.url, None, lambda name, code: None)
    running = HttpServer(listener, hosts, None)
    with httpx2.Client(base_url=listener.url, trust_env=False, timeout=60) as http:
        site = Site(listener.url, oauth, http)
        # Not on uvloop, whose own resolver would pass over that of `document`.
        thread = threading.Thread(target=lambda: asyncio.run(running.serve()), daemon=True)
        thread.start()
        try:
            site.http.get("/")  # Answered once it has started.
            yield site
        finally:
            running.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def site(shared_server):
    with serving(shared_server) as running:
        yield running


@pytest.fixture
def document(tmp_path, monkeypatch):
    """A host's site on loopback, under a name that resolves only once for each fetch."""
    state = SimpleNamespace(status=200, requests=[], lookups=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.headers["Host"])
            self.send_response(state.status)
            self.send_header("Location", state.url)
            self.end_headers()
            self.wfile.write(json.dumps(state.content).encode())

        def log_message(self, *_):
            pass

    def resolve(host, *arguments, real=socket.getaddrinfo, **options):
        is_ours = host in ("host.test", b"host.test", "other.test")
        state.lookups += is_ours
        return real(LOOPBACK if is_ours else host, *arguments, **options)

    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.make(tmp_path, ["host.test"], False)))
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.paths_in(tmp_path))
    with HTTPServer((LOOPBACK, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        state.url = f"https://host.test:{server.server_port}/client.json"
        state.content = {"client_id": state.url, "client_name": "Web", "redirect_uris": [BACK]}
        state.make_public = lambda: monkeypatch.setattr(clients, "is_public", LOOPBACK.__eq__)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield state
        server.shutdown()


@pytest.mark.parametrize(("mode", "method"), [(NEW, "none"), (OLD, "client_secret_basic")])
def test_a_host_registers_and_gets_what_the_owner_chose(site, portal, client, name, mode, method):
    options = {"registration_params": {"token_endpoint_auth_method": method}}
    with Host(portal, over_oauth, site.url, site.code, name, options, mode=mode) as host:
        task = host.store("task", {"title": "Call Ada"}, new=True)
        assert host.call("get", id=task)["provenance"][0]["by"] == name
        assert "will not help" in host.error("correct", id=task, fields={"title": "No"})
    assert client.get(task).fields["title"] == "Call Ada"


def test_an_approval_outlives_the_process_but_not_its_key(shared_server, portal, client, name):
    options = {"store": InMemoryOAuthStore()}
    with serving(shared_server) as first:
        Host(portal, over_oauth, first.url, first.code, name, options).close()
    with serving(shared_server, urlsplit(first.url).port) as second:
        with Host(portal, over_oauth, second.url, None, name, options) as host:
            host.call("schemas")
        client.revoke_key(name)
        with pytest.RaisesGroup(OAuthError, flatten_subgroups=True, allow_unwrapped=True):
            Host(portal, over_oauth, second.url, None, name, options)
    files = list((shared_server.data_dir / "oauth").iterdir())
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_tokens_are_only_for_this_audience(site, shared_server, portal, name):
    other = f"{site.origin}/other"
    options = {"server_settings": {site.url: ServerSettings(resource=other)}}
    refusal = pytest.RaisesExc(OAuthError, match="invalid_target")
    with pytest.RaisesGroup(refusal, flatten_subgroups=True, allow_unwrapped=True):
        Host(portal, over_oauth, site.url, site.code, name, options)

    code = site.approve(name)
    assert site.exchange(code, resource=other)["error"] == "invalid_target"
    given = site.exchange(code, resource=site.url)
    assert site.refresh(given, resource=other)["error"] == "invalid_target"
    with serving(shared_server) as neighbour:  # It has the same folder, and so the same seal.
        assert (site.status(given), neighbour.status(given)) == (200, 401)
    for wrong in (given["refresh_token"], site.client_id, given["access_token"][:-4], code):
        assert site.status({"access_token": wrong}) == 401


def test_behind_a_proxy_only_the_public_address_is_named(shared_server):
    public = "https://memory.example"
    with serving(shared_server, origin=clients.origin_of("https://Memory.example:443/mcp")) as site:
        challenge = site.http.post("/mcp").headers["WWW-Authenticate"]
        assert f'"{public}/.well-known/oauth-protected-resource/mcp"' in challenge
        about = site.http.get("/.well-known/oauth-protected-resource/mcp").json()
        assert (about["resource"], about["authorization_servers"]) == (f"{public}/mcp", [public])
        assert site.page().startswith(f"{public}/approve?")
        assert answer(site.ask(resource=f"{site.origin}/mcp"))["error"] == "invalid_target"


def test_a_code_needs_its_client_redirect_and_verifier_and_works_once(site, name):
    code = site.approve(name)
    stranger = site.register().json()["client_id"]
    assert site.exchange(code, client_id=stranger)["error"] == "invalid_grant"
    assert site.exchange(code, code_verifier="w" * 50)["error"] == "invalid_grant"
    assert "redirect_uri" in site.exchange(code, redirect_uri=f"{BACK}2")["error_description"]
    given = site.exchange(code)
    assert site.status(given) == 200
    assert site.exchange(code)["error"] == "invalid_grant"
    assert site.status(given) == 401


def test_a_request_must_keep_to_its_redirects_and_to_pkce(site):
    for changed in (f"{BACK}/more", f"{BACK}?a=b", "https://host.example:8443/callback"):
        assert site.ask(redirect_uri=changed).status_code == 400
    for weak in ({"code_challenge_method": "plain"}, {"code_challenge": ""}):
        told = answer(site.ask(**weak))
        assert (told["error"], told["iss"]) == ("invalid_request", site.origin)
    for uri in ("http://host.example/", "javascript:alert(1)", f"{BACK}#a", BACK + "a" * 2000):
        assert site.register(redirect_uris=[uri]).json()["error"] == "invalid_redirect_uri"
    assert site.register(client_name="a" * 70_000).status_code == 413

    local = site.register(redirect_uris=["http://localhost/back"]).json()["client_id"]
    assert "/approve" in site.page(local, redirect_uri="http://localhost:5000/back")
    assert site.ask(local, redirect_uri="http://localhost:5000/other").status_code == 400


def test_a_client_with_a_secret_must_give_it(site, name):
    registered = site.register(token_endpoint_auth_method="client_secret_post").json()
    code = site.approve(name, registered["client_id"])
    assert site.exchange(code, client_secret="0" * 64)["error"] == "invalid_client"
    assert site.status(site.exchange(code, client_secret=registered["client_secret"])) == 200


def test_refresh_tokens_rotate_and_an_old_one_ends_them_all(site, name):
    first = site.exchange(site.approve(name))
    third = site.refresh(site.refresh(first))
    assert site.status(third) == 200
    assert site.refresh(first)["error"] == "invalid_grant"
    assert (site.status(third), site.refresh(third)["error"]) == (401, "invalid_grant")


def test_requests_codes_and_access_tokens_expire(site, name, monkeypatch):
    code = site.approve(name)
    two_hours_ago = SimpleNamespace(time=lambda: time.time() - 7200)
    with monkeypatch.context() as earlier:
        earlier.setattr(seals, "time", two_hours_ago)
        given, page = site.exchange(code), site.page(site.client_id)
    assert (site.status(given), site.status(site.refresh(given))) == (401, 200)
    assert "expired" in site.http.get(page).text
    monkeypatch.setattr(tokens, "time", two_hours_ago)
    assert "expired" in site.exchange(site.approve(name))["error_description"]


@pytest.mark.parametrize("way", ["revoke_key", "rotate_key_file", "by the host"])
def test_a_host_is_revoked_at_once_and_alone(site, client, name, way):
    other = site.exchange(site.approve(f"{name}-2"))
    given = site.exchange(site.approve(name))
    assert site.status(given) == 200
    if way == "by the host":
        site.http.post(
            "/revoke", data={"client_id": site.client_id, "token": given["access_token"]}
        )
    else:
        getattr(client, way)(name)
    assert (site.status(given), site.refresh(given)["error"]) == (401, "invalid_grant")
    assert site.status(other) == 200


def test_only_the_owner_approves(site, shared_server, name):
    used = site.code
    site.approve(f"{name}-2")
    page = site.page()
    for code in ("", "AAAA-AAAA-AAAA-AAAA", "🦉", used):
        assert site.http.post(page, data=approval(code, name)).status_code == 403
    for foreign in ({"Origin": "https://host.example"}, {"Sec-Fetch-Site": "same-site"}):
        response = site.http.post(page, data=approval(site.code, name), headers=foreign)
        assert response.status_code == 403
    assert answer(site.http.post(page, data={"decision": "deny"}))["error"] == "access_denied"
    assert "frame-ancestors 'none'" in site.http.get(page).headers["Content-Security-Policy"]
    assert not (shared_server.data_dir / f"keys/{name}.pem").exists()
    typed = site.code.lower().replace("-", " ")
    assert answer(site.http.post(page, data=approval(typed, name)))["state"] == "s"


def test_a_name_is_kept_only_by_the_same_host(site, cli, name):
    first = site.exchange(
        site.approve(name, actions=["read", "admin", "erase"], types="task, note")
    )
    assert set(cli.json("whoami", "--as", name)["grants"]) == {"read:task", "read:note"}
    second = site.exchange(site.approve(name, actions=["write"]))
    assert (site.status(first), site.status(second)) == (401, 200)
    assert cli.json("whoami", "--as", name)["grants"] == ["write:*"]

    page = site.page(site.register(client_name="Another").json()["client_id"])
    for wrong, problem in [
        (approval(site.code, name), "is taken"),
        (approval(site.code, "owner"), "is taken"),
        (approval(site.code, "../owner"), "not a key name"),
        (approval(site.code, f"{name}-2", actions=[]), "at least one"),
    ]:
        assert problem in site.http.post(page, data=wrong).text

    site.approve("", site.register(client_name=name.upper()).json()["client_id"])
    assert cli.json("whoami", "--as", f"{name}-2")["name"] == f"{name}-2"


def test_a_host_may_be_a_document(site, portal, document, name):
    document.make_public()
    document.content |= {
        "redirect_uris": [BACK, f"http://{LOOPBACK}/cimd/callback"],
        "token_endpoint_auth_method": "private_key_jwt",
        "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
    }
    options = {"client_metadata_url": document.url}
    with Host(portal, over_oauth, site.url, site.code, name, options) as host:
        host.call("schemas")
    assert (document.requests, document.lookups) == ([urlsplit(document.url).netloc], 1)

    given = site.exchange(site.approve(f"{name}-2", document.url))
    document.status = 503
    assert site.status(site.refresh(given)) == 200


def test_no_document_is_fetched_from_a_private_address(site, document, caplog):
    for host in ("host.test", LOOPBACK):
        assert site.ask(document.url.replace("host.test", host)).status_code == 400
    assert document.requests == [] and caplog.text.count("not public") == 2


def test_which_addresses_are_public():
    private = "0.0.0.0 10.1.2.3 100.64.0.1 169.254.0.1 192.168.0.1 224.0.0.1 :: ::1 fc00::1 fe80::1"
    disguised = "::ffff:10.1.2.3 64:ff9b::a01:203 2002:a01:203:: ::a01:203"
    assert not any(map(clients.is_public, [*private.split(), *disguised.split()]))
    assert clients.is_public("11.0.0.1") and clients.is_public("2600::1")


def test_a_document_that_is_wrong_is_refused(site, document, caplog):
    document.make_public()
    right = document.content
    for change, cause in [
        ({"client_id": BACK}, "its own address"),
        ({"redirect_uris": ["http://host.example/"]}, "redirect URI"),
        ({"token_endpoint_auth_method": "client_secret_post"}, "authentication method"),
        ({"client_name": ["a"]}, "client_name"),
        ({"padding": "a" * 20_000}, "over 16,384 bytes"),
    ]:
        document.content = right | change
        assert site.ask(document.url).status_code == 400 and cause in caplog.messages[-1]
    document.content, document.status, document.requests = right, 302, []
    assert (site.ask(document.url).status_code, len(document.requests)) == (400, 1)
    assert site.ask(document.url.replace("host.test", "other.test")).status_code == 400
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.messages[-1]


def test_the_page_in_a_browser(site, cli, name):
    title, back = '<img src=x> & "Co"', f"{site.origin}/back"
    client_id = site.register(client_name=title, redirect_uris=[back]).json()["client_id"]
    with headless_browser(find_program("chromium")) as browser:
        page = browser.new_page()
        page.goto(site.page(client_id, redirect_uri=back))
        assert title in page.inner_text("h1") and page.locator("img").count() == 0
        page.get_by_label("Correct and retract").uncheck()
        page.get_by_label("Name of its key").fill(name)
        page.get_by_label("Approval code").fill(site.code)
        page.get_by_role("button", name="Approve").click()
        page.wait_for_url(f"{back}?*")
        code = httpx2.URL(page.url).params["code"]
    assert site.status(site.exchange(code, redirect_uri=back)) == 200
    assert set(cli.json("whoami", "--as", name)["grants"]) == {"read:*", "write:*", "link:*"}
