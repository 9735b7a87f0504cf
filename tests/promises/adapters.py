"""What `neotoma web` and `neotoma mcp` offer and reply, on a server that has had the tour."""

import json
import subprocess
from contextlib import contextmanager

import httpx2

from tests.harness.ports import LOOPBACK
from tests.promises.documents import arguments_of, keys_of


@contextmanager
def _running(programs, server, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([programs / "neotoma", *arguments], env=server.env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def http_surface(programs, server, ada, basis):
    headers = {"Authorization": f"Bearer {server.client().token()}"}
    with _running(programs, server, "web", "--json", "--listen", f"{LOOPBACK}:0") as web:
        started = json.loads(web.stdout.readline())
        options = {"base_url": started["url"], "timeout": 60, "trust_env": False, "verify": False}
        with httpx2.Client(headers=headers, **options) as http:
            replies = [("neotoma web", [started]), *_http_replies(http, ada, basis)]
            return dict(_routes(http.get("/openapi.json").json())) | keys_of(replies)


def _routes(api):
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            words = []
            for parameter in route.get("parameters", ()):
                words += [f"{parameter['name']}!"] if parameter.get("required") else []
                words += arguments_of(parameter["schema"], api, parameter["name"])
                # A parameter that may repeat may still be given once, in the same way.
                words += arguments_of(parameter["schema"].get("items", {}), api, parameter["name"])
            # The body of an RPC is its protobuf message, which `buf breaking` holds.
            if "requestBody" in route and not path.startswith("/rpc/"):
                body = route["requestBody"]["content"]["application/json"]["schema"]
                words += arguments_of(body, api)
            yield f"{method.upper()} {path}", " ".join(words)


def _http_replies(http, ada, basis):
    def reply(name, response, status=200):
        assert response.status_code == status, response.text
        return f"reply to {name}", [response.json()]

    facts = {"type": "contact", "fields": {"email": "ada@example.com", "city": "Oslo"}}
    yield reply("POST /v1/entities", http.post("/v1/entities", json=facts | {"source": "web"}))
    yield reply("GET /v1/entities/ID", http.get(f"/v1/entities/{ada}"))
    yield reply("GET /v1/entities", http.get("/v1/entities?type=contact"))
    yield reply("GET /v1/search", http.get("/v1/search?q=ada"))
    yield reply("GET /v1/recall", http.get("/v1/recall?q=ada"))
    yield reply("GET /v1/entities/ID/why", http.get(f"/v1/entities/{ada}/why?field=city"))
    yield reply("GET /v1/observations/ID/impact", http.get(f"/v1/observations/{basis}/impact"))
    yield reply("GET /v1/stale", http.get("/v1/stale"))
    wish = {"type": "feedback", "fields": {"wish": "Quieter"}}
    as_a_guest = http.build_request("POST", "/v1/submissions", json=wish)
    del as_a_guest.headers["Authorization"]
    yield reply("POST /v1/submissions", http.send(as_a_guest))
    get = "/rpc/EntityService/GetEntity"
    yield reply(f"POST {get}", http.post(get, json={"entity_id": ada, "fields": ["email"]}))
    bad = {"type": "firm", "key": "looms", "fields": {"total": -1}}
    yield reply("a mistake", http.post("/v1/entities", json=bad), 400)
    with http.stream("GET", "/v1/events?type=contact&from=start") as events:
        data = next(line for line in events.iter_lines() if line.startswith("data: "))
    yield "reply to GET /v1/events", [json.loads(data.removeprefix("data: "))]


def mcp_surface(programs, server, ada, basis):
    with _running(programs, server, "mcp", "--no-start") as process:
        host = _Host(process)
        tools = {
            f"tool {tool['name']}": " ".join(arguments_of(tool["inputSchema"], tool["inputSchema"]))
            for tool in host.ask("tools/list")["tools"]
        }
        templates = host.ask("resources/templates/list")["resourceTemplates"]
        resources = {f"resource {template['uriTemplate']}": "" for template in templates}
        _use_every_tool(host, ada, basis)
        return tools | resources | keys_of(host.replies)


class _Host:
    """JSON-RPC by hand, since the SDK's client takes seconds to import."""

    def __init__(self, process):
        self._process = process
        self.replies = []
        about = {"name": "tour", "version": "1"}
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=about)
        self._send(method="notifications/initialized")

    def ask(self, method, **params):
        self._send(id=1, method=method, params=params)
        return json.loads(self._process.stdout.readline())["result"]

    def __call__(self, tool, **arguments):
        result = self.ask("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        document = json.loads(result["content"][0]["text"])
        self.replies.append((f"reply to {tool}", [document]))
        return document

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0"} | message), file=self._process.stdin, flush=True)


def _use_every_tool(call, ada, basis):
    """But `recall`, whose reply is text."""
    cursor = call("wait", types=["contact"], seconds=0.01)["cursor"]
    inbox_cursor = call("wait", inbox=True, seconds=0.01)["cursor"]
    fields = {"email": "ivo@example.com", "city": "Bern"}
    contact = {"type": "contact", "fields": fields, "links": [{"kind": "knows", "to": ada}]}
    ivo = call("store", entities=[contact])["entities"][0]["id"]
    call("store", entities=[{"id": ivo, "fields": {"city": "Graz"}}], source="mail")
    call("wait", types=["contact"], cursor=cursor)
    call("get", id=ivo)
    call("lookup", identifier="ivo@example.com")
    call("list", type="contact", limit=1)
    call("search", text="ada")
    call("related", id=ada)
    call("related", id=ivo, depth=2)
    call("history", id=ada)
    call("history", limit=1)
    call("why", id=ivo, field="city")
    call("conflicts")
    call("schemas")
    call("schemas", type="firm")
    call("update", id=ivo, fields={"city": "Linz"})
    call("correct", id=ivo, fields={"city": "Wels"})
    call("retract", id=ivo, link={"kind": "knows", "to": ada})
    call("merge", id=ivo, into=ada, dry_run=True)
    call("merge", id=ivo, into=ada)
    call("impact", observation_id=basis)
    call("stale")
    call("split", observation_ids=[basis])
    call("read_document", id=call("add_document", name="plan.md", text="Oil the looms.")["id"])
    call("define_schema", type="loom", fields={"total": "integer"})
    sent = call("send", body="A note to myself", to=["owner"])
    call("messages", conversation=sent["conversation"])
    call("messages")
    call("wait", inbox=True, cursor=inbox_cursor)
