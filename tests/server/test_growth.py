"""A change costs what it changes, whatever the size of the entity, merge or history beside it.

Work is counted, never timed: the statements that SQLite runs, and the rows that they give. The
server's own write path runs in this process for that, on a shared server's file.
"""

import tracemalloc
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, timedelta

import pytest
from sqlalchemy import event

from neotoma import Reference, facts
from neotoma._client import revisions
from neotoma._client.entities import read_whole
from neotoma.keys import Key
from neotoma.signing import sign_write
from neotoma.v1.observation_pb2 import Erasure, Merge, Observation, Retraction, Revert
from neotoma.v1.write_pb2 import TIER_SIGNED, Resolution, Writer
from neotoma_server.access.grants import Caller
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.instance import open_instance
from neotoma_server.maintenance.rebuild import rebuild
from neotoma_server.proofs.state_checks import check_state
from neotoma_server.read.view import View
from neotoma_server.store import entities, log, tables
from neotoma_server.store.packing import pack
from neotoma_server.write.log import accept
from neotoma_server.write.workspace import Workspace
from tests.proofs.vandal import assert_rebuilds_alike, assert_sound
from tests.server.spaces import new_space

pytestmark = pytest.mark.one_engine


@dataclass
class Work:
    statements: int = 0
    rows: int = 0


class Bench:
    """A space of its own, with a client of it and a way in below validation, as a peer has."""

    def __init__(self, server, instance):
        self.server, self.instance = server, instance
        self.space = f"growth{uuid.uuid4().hex[:8]}"
        self.client = new_space(server, self.space)
        self._key = Key.generate()

    @contextmanager
    def counting(self):
        work = Work()

        def on_statement(_):
            work.statements += 1

        def on_row(_, row):
            work.rows += 1
            return row

        def on_checkout(connection, *_):
            connection.set_trace_callback(on_statement)
            connection.row_factory = on_row

        event.listen(self.instance.database.engine, "checkout", on_checkout)
        yield work
        event.remove(self.instance.database.engine, "checkout", on_checkout)
        self.instance.database.engine.dispose()

    def write(self, *observations):
        """Returns the observations' IDs."""
        instance, now_us = self.instance, self.instance.clock.now_us()
        where = {"instance_id": instance.instance_id, "space": self.space}
        signed = sign_write(self._key, observations, written_at_us=now_us, **where)
        writer = Writer(
            name="bench",
            public_key=self._key.public_key,
            tier=TIER_SIGNED,
            origin=instance.instance_id,
        )
        resolutions = [
            Resolution(entity_id=id_of(each.key) if each.key else each.entity_id)
            for each in observations
        ]
        with instance.database.writing() as connection:
            workspace = Workspace(instance, connection, self.space)
            _, outcomes = accept(workspace, signed, observations, resolutions, writer, now_us)
            workspace.commit("")
        return [outcome.record.observation_id for outcome in outcomes]

    def cost(self, work, *arguments):
        with self.counting() as counted:
            work(*arguments)
        return counted

    def verify(self):
        with self.instance.database.reading() as connection:
            head = log.read_head(connection, self.space)
            catalog = self.instance.catalogs.at(connection, self.space, head.catalog_position)
            caller = Caller("bench", b"", self.space, {})
            list(check_state(View(self.instance, connection, caller, head, catalog)))

    def rebuild(self):
        rebuild(self.instance, self.space, lambda _: None)

    def assert_sound(self):
        assert_sound(self.server, self.space)


@pytest.fixture
def benches(shared_server):
    instance, made = open_instance(shared_server.data_dir, None), []
    with closing(instance.database):
        yield lambda: made.append(Bench(shared_server, instance)) or made[-1]
    for bench in made:
        bench.client.close()


def id_of(key):
    return entity_id_by_key("thing", key)


def claim(key, fields=None, supersedes=(), **options):
    observation = facts("thing", fields, key=key, **options).observation
    observation.supersedes.extend(supersedes)
    return observation


def about(key, **statement):
    return Observation(entity_type="thing", entity_id=id_of(key), **statement)


def merge(key, into):
    return about(key, merge=Merge(into_entity_id=id_of(into)))


def at_one_and_ten_times(benches, size, costs):
    return zip(costs(benches(), size), costs(benches(), 10 * size), strict=True)


@pytest.mark.parametrize("in_one_write", [False, True])
def test_many_merges_into_one_are_linear(benches, in_one_write):
    def costs(bench, count):
        keys = [str(number) for number in range(count)]
        bench.client.define_schema("thing", {"tags": {"strategy": "union", "indexed": True}})
        bench.write(*(claim(key, {"name": key, "tags": [key]}) for key in ["all", *keys]))
        merges = [merge(key, "all") for key in keys]
        with bench.counting() as merging:
            writes = [merges] if in_one_write else zip(merges)
            ids = [each for write in writes for each in bench.write(*write)]
        assert len(bench.client.get(id_of("0")).fields["tags"]) == count + 1
        upkeep = bench.cost(bench.verify), bench.cost(bench.rebuild)
        reverting = bench.cost(bench.write, Observation(revert=Revert(observation_ids=ids[::2])))
        assert len(bench.client.get(id_of("all")).merged_ids) == count // 2
        return merging, *upkeep, reverting

    for small, large in at_one_and_ten_times(benches, 10, costs):
        assert large.statements < 12 * small.statements
        # Only the larger has keyframes, which verify checks too. They thin out as it grows.
        assert large.rows < 25 * small.rows


def test_a_merge_costs_nothing_for_its_survivors_history(benches):
    def costs(bench, count):
        bench.write(*(claim("old", {"n": n}) for n in range(count)), claim("new", {"n": -1}))
        return [bench.cost(bench.write, merge("new", "old"))]

    for small, large in at_one_and_ten_times(benches, 64, costs):
        assert large == small


@pytest.mark.parametrize("as_the_release_stored_it", [False, True])
def test_a_merge_honours_what_superseded_the_other_entity(benches, as_the_release_stored_it):
    bench = benches()
    (earlier,) = bench.write(claim("b", {"city": "Oslo"}, source="one"))
    bench.write(claim("a", {"city": "Rome"}, [earlier], source="two"))
    if as_the_release_stored_it:
        with bench.instance.database.writing() as connection:
            state = entities.by_ids(connection, bench.space, [id_of("a")])[id_of("a")].state
            state.awaited, state.awaits_outsiders = {}, False
            row = tables.entities.update().filter_by(space=bench.space, entity_id=id_of("a"))
            connection.execute(row.values(state=pack(state)))
            connection.commit()
    bench.write(merge("b", "a"))
    snapshot = bench.client.get(id_of("b"))
    assert (snapshot.fields, snapshot.conflicts) == ({"city": "Rome"}, {})
    bench.assert_sound()


def test_the_past_is_read_across_merges_and_unmerges(benches):
    bench, seen = benches(), {}
    for key in "abc":
        bench.write(*(claim(key, {key: n, "n": n}, source=key) for n in range(70)))
    for write in merge("b", "a"), merge("c", "b"), about("b", unmerge={}), merge("a", "c"):
        bench.write(write)
        bench.write(claim("a", {"last": len(seen)}))
        seen[bench.client.info().position] = [bench.client.get(id_of(key)) for key in "abc"]
    for position, snapshots in seen.items():
        assert [bench.client.get(id_of(key), known_at=position) for key in "abc"] == snapshots
    bench.assert_sound()
    assert_rebuilds_alike(bench.instance, bench.space)


def test_one_more_element_costs_the_same_in_a_large_map_or_set(benches):
    def url(number):
        return f"https://example.com/{number:05}/{'path/' * 30}"

    def costs(bench, count):
        due = {"type": "map", "element_type": "date", "strategy": "map"}
        urls = {"strategy": "union", "indexed": True}
        bench.client.define_schema("thing", {"due": due, "urls": urls})
        days = {str(n): date(2026, 1, 1) + timedelta(n) for n in range(count)}
        bench.write(claim("a", {"due": days, "urls": list(map(url, range(count)))}))
        additions = {"due": {"new": days["0"]}}, {"urls": [url(7) + "more"]}
        found = [bench.cost(bench.write, claim("a", fields)) for fields in additions]
        bench.write(claim("a", {"due": {"0": None}}, remove={"urls": [url(7)]}))
        bench.assert_sound()
        return found

    for small, large in at_one_and_ten_times(benches, 120, costs):
        assert large == small


def test_a_large_entitys_absences_follow_the_fields_that_it_has_at_hand(benches):
    bench, wide = benches(), {f"field {n}": n for n in range(120)}
    bench.client.define_schema("thing", {name: {"indexed": True} for name in "xyz"})
    (first,) = bench.write(claim("a", {"x": 1}))
    bench.write(claim("a", wide), claim("b", {"z": 1}))
    for write in (
        [claim("a", {"y": 1})],
        [claim("a", {"y": None}), about("a", delete={})],
        [about("a", restore={}), merge("b", "a")],
        [claim("a", {"y": 2}), about("a", retract=Retraction(observation_id=first))],
    ):
        bench.write(*write)
        bench.verify()
    bench.write(claim("a", {"z": None}))
    bench.assert_sound()


def test_an_update_reads_only_its_fields(benches, monkeypatch):
    def costs(bench, count):
        bench.client.define_schema("thing", {"set": {"strategy": "union"}})
        bench.write(claim("a", {"set": list(range(count)), "status": "new"}))
        sizes = []

        def measured(*arguments, **options):
            snapshot = yield from read_whole(*arguments, **options)
            sizes.append(snapshot.ByteSize())
            return snapshot

        monkeypatch.setattr(revisions, "read_whole", measured)
        bench.client.update(id_of("a"), {"status": "done"})
        bench.client.update(id_of("a"), remove={"set": [0]})
        bench.client.correct(id_of("a"), {"status": "checked"})
        bench.client.resolve(id_of("a"), "status", "settled", pin=True)
        assert len(sizes) == 4
        assert not bench.client.get(id_of("a")).conflicts
        return sizes

    for small, large in at_one_and_ten_times(benches, 120, costs):
        assert large < small + 10  # A time's encoding varies.


def test_an_erasure_of_several_writes_reports_progress(benches):
    bench, seen = benches(), []
    keys = list(map(str, range(1001)))
    for some in (keys[:1000], keys[1000:]):
        bench.write(*(claim(key, {"n": 1}) for key in some))
    plan = bench.client.plan_erasure(*map(id_of, keys))
    bench.client.erase(plan, on_progress=lambda *progress: seen.append(progress))
    assert seen == [(1, 3), (2, 3), (3, 3)]
    assert bench.client.count("thing") == 0


def test_a_write_to_many_heavy_entities_holds_few_at_once(benches):
    def costs(bench, count):
        keys = [str(number) for number in range(count)]
        bench.client.define_schema("thing", {"page": {"indexed": True}})
        for key in keys:
            bench.write(*(claim(key, {"page": "x" * 50_000}, source=str(n)) for n in range(32)))
        tracemalloc.start()
        bench.write(*(claim(key, {"page": "short"}) for key in keys))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert bench.client.get(id_of("0")).fields == {"page": "short"}
        return [peak_bytes]

    for small, large in at_one_and_ten_times(benches, 2, costs):
        assert large < 2 * small


@pytest.mark.parametrize("kind", ["erase", "retract"])
def test_undoing_many_entities_shares_its_queries(benches, kind):
    def costs(bench, count):
        keys, thread = [str(number) for number in range(count)], Reference(id_of("thread"))
        ids = bench.write(*(claim(key, {"text": key, "in": thread}) for key in keys))
        undoing = [
            about(key, erase=Erasure())
            if kind == "erase"
            else about(key, retract=Retraction(observation_id=observation_id))
            for key, observation_id in zip(keys, ids, strict=True)
        ]
        cost = bench.cost(bench.write, *undoing)
        assert not any(found.fields for found in bench.client.list("thing"))
        bench.assert_sound()
        return [cost]

    for small, large in at_one_and_ten_times(benches, 10, costs):
        assert large.rows <= 10 * small.rows
        # SQLite reports a statement again for each row on which a trigger fires.
        assert large.statements < small.statements + 3 * 90
