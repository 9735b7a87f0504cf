"""The snapshots that a dry run would leave, read inside its transaction before that is dropped."""

from collections.abc import Collection

from neotoma.v1.write_service_pb2 import WriteResponse
from neotoma_server.access.grants import Caller
from neotoma_server.core.limits import MAX_PAGE_BYTES, MAX_PREVIEWED_SNAPSHOTS
from neotoma_server.core.schemas import Catalog
from neotoma_server.instance import Instance
from neotoma_server.read.entities import FIRST_PIECE, Renderer
from neotoma_server.read.past import Past
from neotoma_server.read.view import View
from neotoma_server.store import Connection
from neotoma_server.store.bounded import chunks
from neotoma_server.store.history import Moment
from neotoma_server.store.log import Head


def add_snapshots(
    instance: Instance,
    caller: Caller,
    connection: Connection,
    head: Head,
    catalog: Catalog,
    entity_ids: Collection[str],
    reply: WriteResponse,
) -> None:
    view = View(instance, connection, caller, head, catalog)
    past = Past(view, Moment(head.position))
    past.catalog = catalog  # The instance must not remember a schema that is never committed.
    renderer, seen = Renderer(past, []), set[str]()
    budget_bytes = MAX_PAGE_BYTES - reply.ByteSize()
    for chunk in chunks(entity_ids):
        found = view.survivors(chunk)
        for stored in (found[entity_id] for entity_id in chunk if entity_id in found):
            if stored.entity_id in seen:
                continue
            seen.add(stored.entity_id)
            if len(seen) <= MAX_PREVIEWED_SNAPSHOTS and budget_bytes > 0:
                snapshot = reply.snapshots.add()
                renderer.render(snapshot, stored, FIRST_PIECE, budget_bytes)
                budget_bytes -= snapshot.ByteSize()
                # Its next page would be of a moment that never was.
                if snapshot.next_page_token or budget_bytes < 0:
                    del reply.snapshots[-1]
                    budget_bytes = 0
    reply.omitted_snapshots = len(seen) - len(reply.snapshots)
