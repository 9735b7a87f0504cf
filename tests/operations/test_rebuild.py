import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from sqlalchemy import delete, update

from neotoma import facts
from neotoma_server.core.errors import StartupError
from neotoma_server.store import tables
from tests.fixtures import story
from tests.harness.server import Server
from tests.operations.commands import events_of, paused, place_of, run, shown_by
from tests.proofs.vandal import assert_sound, vandal_of, verified


@pytest.fixture(scope="module")
def told(engine, request, tmp_path_factory):
    url = request.getfixturevalue("postgres").create_database() if engine == "postgres" else None
    with Server(tmp_path_factory.mktemp("rebuild"), url) as server:
        client = server.client()
        cast = story.tell(client)
        with vandal_of(server) as vandal:
            yield server, client, cast, vandal


def test_rebuild_mends_all_derived_state_and_keeps_versions_events_and_cursors(told):
    server, client, cast, vandal = told
    before, events = shown_by(server), events_of(client)
    log = vandal.everything([tables.heads, tables.writes, tables.observations])
    for table in (tables.entities, tables.cells, tables.keyframes):
        vandal.run(update(table).values(state=b"junk"))
    vandal.run(
        update(tables.index_entries).values(index_name="x" + tables.index_entries.c.index_name)
    )
    vandal.run(delete(tables.links))
    vandal.run(delete(tables.events))
    assert verified(server).damage.entity_id

    output = run("rebuild", *place_of(server))

    assert output == f"Rebuilt the space default from {events[-1].position} observations.\n"
    assert_sound(server)
    assert shown_by(server) == before
    assert vandal.everything(log) == log
    rebuilt = events_of(client)
    assert [event.cursor for event in rebuilt] == [event.cursor for event in events]
    # What was erased can no longer say what it changed.
    kept = [cast.erased not in (event.entity_id, event.other_entity_id) for event in events]
    assert all(
        new == old for new, old, is_kept in zip(rebuilt, events, kept, strict=True) if is_kept
    )
    partway = [n for n, event in enumerate(events[:-1]) if event.position == events[n + 1].position]
    assert len(partway) > 5
    for number in partway:
        assert events_of(client, events[number].cursor, count=1) == [rebuilt[number + 1]]


@pytest.mark.parametrize("fault", ["gap", "body", "head"])
def test_a_damaged_log_is_refused_and_its_state_kept(told, fault):
    server, _, _, vandal = told
    table = tables.heads if fault == "head" else tables.observations
    sound, state = vandal.rows(table), vandal.everything(tables.DERIVED)
    changes = {
        "gap": delete(table).filter_by(position=7),
        "body": update(tables.observations).filter_by(position=7).values(body=b"junk"),
        "head": update(table).values(position=6),
    }
    vandal.run(changes[fault])
    try:
        with pytest.raises(StartupError, match="damaged at position 7"):
            run("rebuild", *place_of(server))
    finally:
        vandal.put_back(table, sound)
    assert vandal.everything(tables.DERIVED) == state


@pytest.mark.one_engine
def test_an_unknown_space_or_folder_is_refused(told, tmp_path):
    with pytest.raises(StartupError, match="no space 'other'"):
        run("rebuild", *place_of(told[0]), "--space", "other")
    with pytest.raises(StartupError, match="not a server's data folder"):
        run("rebuild", "--data-dir", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize(
    "ending", [signal.SIGKILL, signal.SIGINT, None], ids=["kill", "ctrl-c", "end"]
)
@pytest.mark.slow
def test_a_server_carries_on_beside_a_rebuild_however_that_ends(told, ending):
    server, client, _, _ = told
    if client.info().position < 1000:  # So that there is a second page to stop before.
        client.write([facts("filler", {"n": n}, key=str(n % 10)) for n in range(1000)])
        client.store("filler", {"n": 0}, key="last")
    before = shown_by(server)
    with (
        client.watch(timeout=30) as events,
        ThreadPoolExecutor() as pool,
        paused("Rebuilding default", "rebuild", *place_of(server)) as process,
    ):
        _, _, done, _, total = process.stdout.readline().split()
        assert 0 < int(done) < int(total)
        assert shown_by(server) == before
        write = pool.submit(client.store, "filler", {"n": 1}, key="meanwhile")
        assert not wait([write], timeout=0.1).done
        if ending:
            process.send_signal(ending)
            process.wait()
        _, errors = process.communicate("\n")
        assert bool(process.returncode) == bool(ending) and "Traceback" not in errors
        assert next(events).position == write.result().position == int(total) + 1
    assert_sound(server)
    assert shown_by(server)["snapshots"] == before["snapshots"]
