"""Signing in, and what keeps other sites from using a browser that has."""

import pytest

from neotoma._web.inspector.app import PAGES
from tests.web.calling import FRIENDLY_HOST, FRIENDLY_SITE, http_client, refusal


def test_nothing_is_shown_before_signing_in(web, stranger):
    for path in (*PAGES, "/live", "/sources/x", "/sign-in", "/sign-in?code=é"):
        assert stranger.get(path).status_code == 401, path
    for path in ("/conflicts/resolve", "/undo"):
        assert stranger.post(path, headers={"Origin": web.url}).status_code == 401


def test_a_link_works_once_and_signing_out_is_final(web, stranger):
    link = web.link
    with http_client(web) as browser:
        assert "HttpOnly" in browser.get(link).headers["set-cookie"]
        assert browser.get("/keys").status_code == 200
        assert stranger.get(link).status_code == 401
        assert web.link != link

        stranger.cookies.update(browser.cookies)
        browser.post("/sign-out", headers={"Origin": web.url})
    assert stranger.get("/keys").status_code == 401


@pytest.mark.parametrize("origin", [None, "null", "http://127.0.0.1:1", FRIENDLY_SITE])
def test_only_its_own_pages_may_post(web, signed_in, owner, entity_type, origin):
    stored = owner.store(entity_type, {"n": 1}, key="a")

    def undo(headers):
        form = {"observation": stored.observation_id, "once": entity_type}
        return signed_in.post("/undo", data=form, headers=headers).status_code

    assert undo({"Origin": origin} if origin else {}) == 403
    assert not owner.observation(stored.observation_id).retracted
    assert undo({"Origin": web.url}) == 303
    assert owner.observation(stored.observation_id).retracted


def test_a_rebound_name_gets_nothing(signed_in):
    for host in ("rebound.example", "localhost.rebound.example:80", "127.0.0.1@rebound.example"):
        for path in ("/keys", "/openapi.json"):
            assert refusal(signed_in.get(path, headers={"Host": host})) == (403, "UNKNOWN_HOST")
    for host in ("localhost:7412", "[::1]:7412", FRIENDLY_HOST.upper()):
        assert signed_in.get("/keys", headers={"Host": host}).status_code == 200


def test_an_allowed_site_may_read_the_api_alone(signed_in):
    def ask(method, path, origin, **headers):
        return signed_in.request(method, path, headers={"Origin": origin, **headers})

    info = "/rpc/InstanceService/GetInfo"
    assert refusal(ask("POST", info, "https://other.example")) == (403, "FOREIGN_ORIGIN")
    wish = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization, content-type",
    }
    for response in (ask("OPTIONS", info, FRIENDLY_SITE, **wish), ask("POST", info, FRIENDLY_SITE)):
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == FRIENDLY_SITE
        assert "access-control-allow-credentials" not in response.headers
    page = ask("GET", "/keys", FRIENDLY_SITE)
    assert "access-control-allow-origin" not in page.headers
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
