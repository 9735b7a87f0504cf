"""What the real reducer shows, in the oracle's terms."""

from neotoma.v1.schema_pb2 import STRATEGY_UNION
from neotoma.v1.snapshot_pb2 import Snapshot
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.replay import Replay
from neotoma_server.core.reverts import Reverts
from neotoma_server.read.entities import FIRST_PIECE, render_fields
from neotoma_server.store.entities import cells_of
from tests.core import naive


def replay(records, schema):
    return Replay("", EntityState(), schema, Reverts()).take(records)


def rendered(state, schema, budget_bytes=2**30):
    """The pages of a snapshot, joined as the API tells callers to join them."""
    joined, start = Snapshot(), FIRST_PIECE
    while start:
        page = Snapshot()
        following = render_fields(page, cells_of(state), schema, start, budget_bytes)
        assert following is None or following > start
        start = following
        for name, field in page.fields.items():
            joined.fields[name].MergeFrom(field)
    return joined


def view_of(snapshot, strategies):
    return {
        name: _field_view(field, strategies.get(name)) for name, field in snapshot.fields.items()
    }


def _field_view(field, strategy):
    view = naive.Field(naive.plain(field.value), field.provenance.observation_id)
    if strategy == STRATEGY_UNION and view.value != naive.NULL:
        kind, elements = view.value
        assert kind == "list"
        assert len(set(elements)) == len(elements)
        view.value = ("set", frozenset(elements))
    for claim in field.standing:
        view.standing.setdefault(_map_key(claim), []).append(claim.observation_id)
    for claim in field.conflicts:
        shown = (claim.provenance.observation_id, naive.plain(claim.value))
        view.conflicts.setdefault(_map_key(claim), []).append(shown)
    return view


def _map_key(claim):
    return claim.map_key if claim.HasField("map_key") else None
