"""HTTP should add little to a get, and a page should cost the same however large the space."""

import random
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime, timedelta
from functools import partial
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlencode, urlsplit

from benchmarks.lab import ENGINES, Lab, wait_for_index
from benchmarks.load import TIMEOUT_SECONDS, Endpoint
from benchmarks.results import Row, Table, Target
from benchmarks.workload import ENTITY_TYPE, Workload
from neotoma import Client, Key, Reference, facts
from neotoma._web.inspector.app import PAGES
from neotoma.v1.entity_service_pb2 import GetEntityRequest
from tests.harness.server import Server
from tests.harness.web import Web
from tests.harness.wire import Signer

BATCH_SIZE = 500
# So many accounts have a rare word, whatever the size of the space.
NOTABLE = 10
# So many of each batch have conflicts, and so many a conversation, to pass every page's bound.
DISPUTED, DISCUSSED = 150, 15
QUERIES = {
    "/search": "?q=heron",
    "/recall": "?ask=heron",
    "/reverts/plan": "?source=heron",
    "/entities/{entity_id}/why": "?field=note",
    "/entities/{entity_id}/edit": "?field=note",
}
# Views that ask the server for something else than their route's plain page does.
VARIANTS = (
    "/changes?source=heron",
    "/agents?source=heron",
    "/agents?writer=owner",
    "/search?q=hero",
    "/search?q=billing",
    f"/types/{ENTITY_TYPE}?sort=-renews",
    f"/types/{ENTITY_TYPE}?where=renews>=2030-01-02",
    f"/conflicts?type={ENTITY_TYPE}&field=email&writer=owner",
    "/agents?source=import",
    "/entities/{entity_id}/edit?field=new",
)


class Site:
    """A `neotoma web` in front of accounts that each have a date and a link.

    What the pages look for is written first, so that a scan from the newest would show.
    """

    def __init__(self, server: Server, web: Web, size: int) -> None:
        self._server, self._netloc = server, urlsplit(web.url).netloc
        self._random, self._workload = random.Random(0), Workload()
        owner = server.client()
        owner.define_schema(
            ENTITY_TYPE,
            {"renews": {"type": "date", "indexed": True}, "parent": "reference"},
            identity=[["email"]],
        )
        self._ids = [self._notable(owner, number) for number in range(NOTABLE)]
        self.pages = self._pages(owner)
        self._grow(owner)
        stretch = urlencode({"source": "import", "to": datetime.now(UTC).isoformat()})
        self.pages["/agents?source=import&to=ITS_FIRST_BATCH"] = f"/agents?{stretch}"
        for _ in range(size // BATCH_SIZE - 1):
            self._grow(owner)
        wait_for_index(server)
        with closing(HTTPConnection(self._netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("GET", web.link.removeprefix(web.url))
            self._cookie = {"Cookie": connection.getresponse().headers["Set-Cookie"].split(";")[0]}

    def page_ms(self, name: str, count: int) -> float:
        return self._p50_ms([self.pages[name]] * count, self._cookie)

    def http_get_ms(self, count: int) -> float:
        paths = [f"/v1/entities/{each}" for each in self._random.choices(self._ids, k=count)]
        return self._p50_ms(paths, dict(Signer(self._server).metadata))

    def grpc_get_ms(self, count: int) -> float:
        method = "/neotoma.v1.EntityService/GetEntity"
        get = Endpoint(self._server.address, method, Signer(self._server).metadata)
        ids = self._random.choices(self._ids, k=count)
        return get.p50_ms([GetEntityRequest(entity_id=each).SerializeToString() for each in ids])

    def _p50_ms(self, paths: Iterable[str], headers: Mapping[str, str]) -> float:
        latencies_seconds = []
        with closing(HTTPConnection(self._netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.connect()
            for path in paths:
                started = time.perf_counter()
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                body = response.read()
                latencies_seconds.append(time.perf_counter() - started)
                # An error or an empty page could be a fast one.
                assert response.status == 200 and b'class="empty"' not in body, path
        return 1000 * median(latencies_seconds)

    def _notable(self, owner: Client, number: int) -> str:
        for source in ("crm", "heron"):
            fields = self._workload.record("").fields | {"note": source}
            entity_id = owner.store(ENTITY_TYPE, fields, key=str(number), source=source).entity_id
        owner.send("Is this right?", to=["owner"], about=entity_id)
        return entity_id

    def _pages(self, owner: Client) -> dict[str, str]:
        """One address for each of the inspector's routes."""
        owner.create_subscription("accounts", types=[ENTITY_TYPE])
        owner.add_peer("laptop", Key.generate().public_key)
        entity = owner.get(self._ids[0])
        [message] = owner.messages(about=entity.entity_id)
        deleted, merged, twin = (
            owner.store(ENTITY_TYPE, {"email": entity.fields["email"]}, key=key) for key in "dmt"
        )
        owner.delete(deleted.entity_id)
        # This type comes first, so the page shows these and then finds no more among the accounts.
        owner.define_schema("abbey", {"name": "text"}, identity=[["name"]])
        owner.write(facts("abbey", {"name": f"No. {n // 2}"}, key=str(n)) for n in range(NOTABLE))
        owner.merge(merged.entity_id, twin.entity_id)
        basis = owner.store(ENTITY_TYPE, {"seats": 1}, key="t")
        owner.store(ENTITY_TYPE, {"plan": "free"}, key="t", based_on=[basis.observation_id])
        owner.retract(basis.observation_id)
        owner.store(ENTITY_TYPE, {"seats": 2}, key="reverted", source="faulty")
        owner.revert(owner.plan_revert(source="faulty"))
        document = owner.add_document(b"The heron stands in the reeds.", name="birds.txt")
        usual = {
            "name": ENTITY_TYPE,
            "entity_id": entity.entity_id,
            "into_id": twin.entity_id,
            "observation_id": entity.provenance["note"].observation_id,
        }
        subjects = {
            "/conversations/{entity_id}": message.conversation_id,
            "/documents/{entity_id}": document.entity_id,
            "/entities/{entity_id}/restore": deleted.entity_id,
            "/entities/{entity_id}/unmerge": merged.entity_id,
            "/observations/{observation_id}/reinstate": basis.observation_id,
            "/observations/{observation_id}/lineage": basis.observation_id,
        }
        pages = {}
        for route in PAGES:
            parts = dict.fromkeys(usual, subjects[route]) if route in subjects else usual
            pages[route] = route.format(**parts) + QUERIES.get(route, "")
        return pages | {path: path.format(**usual) for path in VARIANTS}

    def _grow(self, owner: Client) -> None:
        drafts = []
        for key, fields in self._workload.creations(BATCH_SIZE):
            renews = date(2030, 1, 1) + timedelta(self._random.randrange(1000))
            parent = Reference(self._random.choice(self._ids[1:]))
            own = {
                "renews": renews,
                "parent": parent,
                "email": f"billing@{key}.example",
            }
            drafts.append(facts(ENTITY_TYPE, {**fields, **own}, key=key, source="import"))
        ids = [result.entity_id for result in owner.write(drafts).results]
        rivals = {
            each: self._workload.record("").fields | {"email": f"sales@{each[-16:]}.example"}
            for each in ids[:DISPUTED]
        }
        owner.write(facts(ENTITY_TYPE, it, entity_id=i, source="crm") for i, it in rivals.items())
        for entity_id in ids[:DISCUSSED]:
            owner.send("Is this right?", to=["owner"], about=entity_id)
        self._ids += ids


def run(lab: Lab) -> Iterator[Table]:
    # The smaller space too is past the 5,000 observations at which an agent's page stops counting.
    sizes = lab.size(100_000, quick=10_000), lab.size(10_000, quick=5000)
    gets, views = lab.size(200, quick=50), lab.size(3, quick=1)
    get_rows, page_rows = [], []
    for engine in ENGINES:
        with ExitStack() as running:
            large, small = (_site(lab, engine, each, running) for each in sizes)
            figures = lab.alternate(
                partial(large.http_get_ms, gets), partial(large.grpc_get_ms, gets)
            )
            get_rows.append(Row(engine, "ms", *figures, Target("at most", 3)))
            for name in large.pages:
                figures = lab.alternate(
                    partial(large.page_ms, name, views), partial(small.page_ms, name, views)
                )
                page_rows.append(Row(f"{engine}, `{name}`", "ms", *figures, Target("at most", 1.5)))
    yield Table("One get, p50", get_rows, subject_name="HTTP", baseline_name="gRPC")
    yield Table(
        "One page of the inspector as the space grows, p50",
        page_rows,
        subject_name=f"{sizes[0]:,} entities",
        baseline_name=f"{sizes[1]:,} entities",
    )


def _site(lab: Lab, engine: str, size: int, running: ExitStack) -> Site:
    server = running.enter_context(lab.server(engine))
    return Site(server, running.enter_context(Web(server)), size)
