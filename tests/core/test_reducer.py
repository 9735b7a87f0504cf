"""The incremental reducer equals the naive one, whatever the order of arrival."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neotoma_server.core.fields import whole_value
from neotoma_server.core.reducer import EntityState, apply_claims, assertions_of
from neotoma_server.store import packing
from neotoma_server.store.entities import add_cell, cells_of
from tests.core import naive
from tests.core.histories import STRATEGIES, crowded_history, histories, id_of, record, schema_of
from tests.core.views import rendered, replay, view_of


@pytest.fixture(scope="module", params=STRATEGIES)
def strategy(request):
    return STRATEGIES[request.param]


def stored_and_loaded(state):
    """Through both stored forms: one row, then a row for each cell."""
    state = packing.unpack_state(packing.pack(state))
    cells = list(cells_of(state))
    state.fields = {}
    for key, cell in cells:
        add_cell(state, key, packing.unpack_cell(packing.pack(cell)))
    return state


def values_in(fields):
    return {name: field.value for name, field in fields.items()}


def in_conflict(fields):
    return {name for name, field in fields.items() if field.conflicts}


@settings(max_examples=120)
@given(data=st.data())
def test_each_step_and_its_reported_change_match_the_oracle(strategy, data):
    strategies = {"first": strategy, "second": strategy}
    schema, state = schema_of(strategies), EntityState()
    arrived, before = [], {}
    for arrival in data.draw(histories(strategy)):
        seen = {earlier.observation_id for earlier in arrived}
        not_arrived = set(arrival.observation.supersedes) - seen
        assertions = assertions_of(arrival.observation, schema)
        change = apply_claims(state, arrival, assertions, schema, not_arrived)
        state = stored_and_loaded(state)
        arrived.append(arrival)

        after = naive.reduce(arrived, strategies)
        assert view_of(rendered(state, schema), strategies) == after
        changed = values_in(after).items() - values_in(before).items()
        assert change.fields_changed == sorted(name for name, _ in changed)
        assert change.conflicts_opened == sorted(in_conflict(after) - in_conflict(before))
        assert change.conflicts_closed == sorted(in_conflict(before) - in_conflict(after))
        assert state.conflict_count == len(in_conflict(after))
        before = after


@settings(max_examples=60)
@given(data=st.data(), budget_bytes=st.sampled_from([0, 700, 1500]))
def test_a_replay_read_in_small_pages_matches_the_oracle(strategy, data, budget_bytes):
    strategies = {"first": strategy, "second": data.draw(st.sampled_from([*STRATEGIES.values()]))}
    schema, records = schema_of(strategies), data.draw(histories(strategy))
    state = replay(records, schema)
    snapshot = rendered(state, schema, budget_bytes)

    assert view_of(snapshot, strategies) == naive.reduce(records, strategies)
    assert snapshot == rendered(replay(reversed(records), schema), schema)
    for name, field in snapshot.fields.items():
        assert whole_value(state.fields[name]) == field.value


@pytest.mark.parametrize("seed", range(4))
def test_more_sources_than_can_stand(strategy, seed):
    strategies, records = {"first": strategy}, crowded_history(seed, strategy)
    sources = {r.observation.source.name for r in records if r.write.writer.public_key[:1] == b"a"}
    assert len(sources) > naive.SOURCES_PER_WRITER
    schema = schema_of(strategies)
    snapshot = rendered(replay(records, schema), schema, budget_bytes=4000)
    assert view_of(snapshot, strategies) == naive.reduce(records, strategies)


@pytest.mark.parametrize("backdated", [False, True])
def test_state_does_not_grow_with_history(strategy, backdated):
    schema = schema_of({"first": strategy})

    def state_bytes(count):
        # From 20,000 on, every position and time takes as many bytes as the next.
        records = [
            record(
                number,
                {"first": {"a": number % 5}},
                writer=number % 2 * 4,
                source=str(number),
                supersedes=[number - 1] if number % 2 else [],
            )
            for number in range(20_000, 20_000 + count)
        ]
        return len(packing.encode(replay(records[::-1] if backdated else records, schema)))

    assert state_bytes(1200) == state_bytes(200)


def test_waiting_for_a_superseded_observation_takes_no_more_room_each_time():
    schema = schema_of({})
    updates = [record(number, {"first": 1}, supersedes=[7]) for number in (8, 9, 5)]
    state = replay(updates * 3, schema)
    assert state.awaited == replay([updates[1]], schema).awaited

    state = replay([*updates, record(7, {"first": 2}, writer=4)], schema)
    assert not state.awaited
    assert view_of(rendered(state, schema), {})["first"].standing == {None: [id_of(9)]}
