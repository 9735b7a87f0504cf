"""The SDK's OAuth client, with an owner who fills in the approval page."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import mcp
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client


def approval(code, name, actions=("read", "write"), types="*"):
    return {"decision": "approve", "code": code, "name": name, "action": actions, "types": types}


@asynccontextmanager
async def over_oauth(url, code, name, auth_options=None, **options):
    """Without a code, the owner denies."""
    new_http = partial(httpx2.AsyncClient, trust_env=False, timeout=60)

    async def open_url(start):
        async with new_http(follow_redirects=True) as browser:
            page = (await browser.get(start)).raise_for_status()
            form = approval(code, name) if code else {}
            answer = await browser.post(page.url, data=form, follow_redirects=False)
        visits.append(asyncio.create_task(return_to(answer.headers["location"])))

    async def return_to(host):
        async with new_http() as browser:
            await browser.get(host)

    visits = []
    auth = BrowserAuth("SDK", open_url=open_url, http_client_factory=new_http, **auth_options or {})
    async with (
        new_http(auth=auth) as http,
        mcp.Client(streamable_http_client(url, http_client=http), **options) as connected,
    ):
        await asyncio.gather(*visits)
        yield connected
