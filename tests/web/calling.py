"""Speaking HTTP to a `neotoma web`."""

import re
from html import unescape

import httpx2

SPACE = "web"
# Only ever sent in headers.
FRIENDLY_HOST = "neotoma.example"
FRIENDLY_SITE = "https://friend.example"


def http_client(web, token=None, *, verify=False):
    """Without TLS, loading the public authorities would only cost time."""
    headers = bearer(token) if token else {}
    return httpx2.Client(
        base_url=web.url, headers=headers, timeout=60, trust_env=False, verify=verify
    )


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    return response.status_code, response.json()["error"]["reason"]


def form_of(response):
    """Where a page's first form posts, and its hidden fields."""
    html = response.text.partition("<main")[2]
    action = unescape(re.search('<form method="post" action="(.*?)"', html)[1])
    return action, dict(re.findall('type="hidden" name="(.*?)" value="(.*?)"', html))


def frames(response):
    """Server-sent events, each as a dict of its lines."""
    frame = {}
    for line in response.iter_lines():
        if line:
            name, _, text = line.partition(": ")
            frame[name] = text
        else:
            yield frame
            frame = {}
