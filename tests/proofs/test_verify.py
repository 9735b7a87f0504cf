"""Whatever is changed straight in the database, Verify says so, and says where."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from sqlalchemy import delete, insert, update

from neotoma.v1 import observation_pb2 as kinds
from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma_server.store import tables
from neotoma_server.store.packing import compress, decompress
from neotoma_server.store.tables import events, heads, observations, writes
from tests.fixtures import story
from tests.harness.server import Server
from tests.proofs.vandal import Vandal, assert_sound, vandal_of, verified

NOBODY = "contact_" + "0" * 32


@dataclass
class Scene:
    server: Server
    vandal: Vandal
    cast: story.Cast
    sound: dict

    def row(self, table, index=0, **where):
        return [row for row in self.sound[table] if where.items() <= row.items()][index]

    def edit(self, table, row, **values):
        self.vandal.run(update(table).filter_by(**key_of(table, row)).values(values))

    def delete(self, table, row):
        self.vandal.run(delete(table).filter_by(**key_of(table, row)))

    def insert(self, table, row, **values):
        self.vandal.run(insert(table).values(row | values))

    @contextmanager
    def caught(self, *touched, at, saying=""):
        """`at` is the position, the source or the entity that Verify must name."""
        try:
            yield
            result = verified(self.server)
        finally:
            for table in touched:
                self.vandal.put_back(table, self.sound[table])
        damage = result.damage
        assert result.HasField("damage")
        assert (damage.position or damage.source_id or damage.entity_id) == at, damage
        assert saying in damage.message

    @property
    def size(self):
        return len(self.sound[observations])

    @property
    def cited(self):
        """An observation that is alone in its write, and has most of its columns set."""
        return self.row(observations, source_id=self.cast.source)


def key_of(table, row):
    return {column.name: row[column.name] for column in table.primary_key}


def altered(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, bytes):
        return value[:-1] + bytes([value[-1] ^ 1]) if value else b"k" * 32
    if isinstance(value, dict):
        return value | {"city": "x"}
    return value + 1 if isinstance(value, int) else f"{value or ''}x"


def columns_of(table, but=()):
    return [column.name for column in table.columns if column.name not in but]


@pytest.fixture(scope="module")
def scene(engine, request, tmp_path_factory):
    url = request.getfixturevalue("postgres").create_database() if engine == "postgres" else None
    with Server(tmp_path_factory.mktemp("verify"), url) as server:
        owner = server.client()
        memo = owner.store("memo", {"text": "none"}, key="one").observation_id
        owner.unrevert(owner.revert(owner.plan_revert(observation_ids=[memo])).observation_id)
        cast = story.tell(owner)
        with vandal_of(server) as vandal:
            yield Scene(server, vandal, cast, vandal.everything())
            assert_sound(server)  # Or some test has passed on the damage that another left.


def test_a_sound_space_is_counted(scene):
    result = assert_sound(scene.server)
    assert {row["kind"] for row in scene.sound[observations]} == {
        *kinds.ObservationKind.values()[1:]
    }
    assert (result.size, result.sources_checked, result.entities_checked) == (scene.size, 2, 10)


# No signature covers `via`, which only keeps a write from being sent back to where it came from.
@pytest.mark.parametrize(
    ("table", "column"),
    [(table, name) for table in (writes, observations) for name in columns_of(table, but=["via"])],
    ids=str,
)
def test_an_edit_to_any_column_of_the_log_is_caught(scene, table, column):
    position = scene.cited["position"]
    row = scene.row(table, position=position)
    with scene.caught(table, at=position):
        scene.edit(table, row, **{column: 5000 if column == "position" else altered(row[column])})


@pytest.mark.parametrize("column", columns_of(heads))
def test_an_edit_to_any_column_of_the_head_is_caught(scene, column):
    row = scene.row(heads)
    with scene.caught(heads, at=scene.size + (column == "position")):
        scene.edit(heads, row, **{column: altered(row[column])})


@pytest.mark.one_engine
@pytest.mark.parametrize("table", [writes, observations, heads], ids=str)
def test_a_value_of_the_wrong_type_is_caught(scene, table):
    position = scene.size if table is heads else scene.cited["position"]
    for column in columns_of(table, but=["via"]):
        value = "x'ff'" if isinstance(scene.row(table)[column], str | None) else "'junk'"
        with scene.caught(table, at=1 if (table, column) == (heads, "position") else position):
            scene.vandal.sql(f"UPDATE {table} SET {column} = {value} WHERE position = {position}")


@pytest.mark.parametrize("touched", [[observations], [writes], [observations, writes]], ids=len)
def test_a_deleted_row_is_caught(scene, touched):
    for position in (1, scene.cited["position"], scene.size - 2):
        with scene.caught(*touched, at=position):
            for table in touched:
                scene.delete(table, scene.row(table, position=position))


def test_an_observation_that_is_cut_from_its_write_is_caught(scene):
    for position in (scene.size - 1, scene.size):
        with scene.caught(observations, at=position):
            scene.delete(observations, scene.row(observations, position=position))


def test_a_log_that_is_cut_short_with_its_head_is_caught(scene):
    with scene.caught(observations, heads, at=scene.size - 1, saying="head"):
        scene.delete(observations, scene.row(observations, -1))
        before = scene.row(observations, -2)
        scene.edit(heads, scene.row(heads), position=before["position"], chain=before["chain"])


def test_an_inserted_row_is_caught(scene):
    cited, end = scene.cited, scene.size + 1
    write = scene.row(writes, position=cited["position"])
    for position, at in ((end, end), (end + 5000, end), (0, 1)):
        with scene.caught(observations, at=at):
            scene.insert(observations, cited, position=position, observation_id=b"new")
        with scene.caught(writes, at=at):
            scene.insert(writes, write, position=position)
    with scene.caught(writes, at=scene.size - 1):
        scene.insert(writes, write, position=scene.size - 1)
    with scene.caught(writes, observations, heads, at=end):
        scene.insert(writes, write, position=end, recorded_at_us=2**62)
        scene.insert(observations, cited, position=end, write_position=end, observation_id=b"new")
        scene.edit(heads, scene.row(heads), position=end)


def swap(scene, table, first, *columns):
    """Two neighbours change places, and each takes on these columns of the other."""
    rows = [scene.row(table, position=position) for position in (first, first + 1)]
    for row in rows:
        scene.delete(table, row)
    for row, other in zip(rows, rows[::-1], strict=True):
        scene.insert(table, row, **{name: other[name] for name in ("position", *columns)})


def test_reordered_rows_are_caught(scene):
    with scene.caught(observations, at=scene.size - 1):
        swap(scene, observations, scene.size - 1, "chain", "subtree")
    with scene.caught(observations, writes, at=scene.cited["position"], saying="tree"):
        swap(scene, writes, scene.cited["position"], "recorded_at_us")
        swap(scene, observations, scene.cited["position"], "write_position", "chain", "subtree")


def test_a_blank_body_needs_an_erasure(scene):
    blanks = {"body": b"", "source_name": None, "source_id": None, "observed_at_us": 0}
    erasure = scene.row(observations, kind=kinds.OBSERVATION_KIND_ERASE)
    erased = scene.row(observations, entity_id=scene.cast.erased)
    for row in (scene.cited, scene.row(observations, kind=kinds.OBSERVATION_KIND_LINK)):
        with scene.caught(observations, at=row["position"], saying="blank"):
            scene.edit(observations, row, **blanks)
    with scene.caught(observations, at=erased["position"], saying="blank"):
        scene.edit(observations, erasure, body=b"\xff")


def test_a_row_that_poses_as_an_erasure_is_the_one_that_is_named(scene):
    row = scene.row(observations, -1, entity_id=scene.cast.ada, kind=kinds.OBSERVATION_KIND_RETRACT)
    with scene.caught(observations, at=row["position"]):
        scene.edit(observations, row, kind=kinds.OBSERVATION_KIND_ERASE)


def test_the_first_of_several_faults_is_named(scene):
    with scene.caught(observations, tables.entities, at=scene.cited["position"]):
        scene.delete(tables.entities, scene.row(tables.entities))
        for row in (scene.row(observations, -1), scene.cited):
            scene.edit(observations, row, body=altered(row["body"]))


@pytest.mark.one_engine
def test_a_server_that_starts_on_an_unreadable_schema_still_verifies(scene):
    with scene.caught(observations, at=1):
        scene.edit(observations, scene.row(observations), body=b"\xff")
        scene.server.stop()
        scene.server.start()


# For each table: the column that names the entity, whose row is taken, and what is not served.
DERIVED = {
    tables.entities: ("entity_id", "ada", ["until_keyframe"]),
    tables.cells: ("entity_id", "survey", []),
    tables.keyframes: ("entity_id", "meter", []),
    tables.index_entries: ("entity_id", "firm", []),
    tables.links: ("from_id", "merged", []),
}


@pytest.mark.parametrize("table", DERIVED, ids=str)
def test_any_change_to_derived_state_is_caught(scene, table):
    id_column, name, unserved = DERIVED[table]
    entity_id = getattr(scene.cast, name)
    row = scene.row(table, **{id_column: entity_id})
    for column in columns_of(table, but=["space", id_column, *unserved]):
        # A state ends in a flag that depends on the order of arrival, and may be either way.
        changed = altered(row[column][:-1]) + row[column][-1:] if column == "state" else None
        with scene.caught(table, at=entity_id):
            scene.edit(table, row, **{column: changed or altered(row[column])})
    with scene.caught(table, at=NOBODY):
        scene.insert(table, row, **{id_column: NOBODY})
    if table is not tables.keyframes:  # Without one, a read of the past only takes longer.
        with scene.caught(table, at=entity_id):
            scene.delete(table, row)


@pytest.mark.parametrize(
    ("table", "name", "old", "new"),
    [
        (tables.entities, "ada", b"Ghent", b"Porto"),
        (tables.cells, "survey", b"owner", b"other"),
        (tables.keyframes, "meter", b"owner", b"other"),
    ],
    ids=["snapshot", "cell", "keyframe"],
)
def test_a_well_formed_edit_to_state_is_caught(scene, table, name, old, new):
    row = scene.row(table, entity_id=getattr(scene.cast, name))
    with scene.caught(table, at=row["entity_id"], saying="the log gives"):
        scene.edit(table, row, state=compress(decompress(row["state"]).replace(old, new)))


def test_a_version_that_is_too_old_is_caught(scene):
    row = scene.row(tables.entities, entity_id=scene.cast.firm)
    with scene.caught(tables.entities, at=scene.cast.firm, saying="version"):
        scene.edit(tables.entities, row, version=row["version"] - 1)


def test_damaged_events_are_caught(scene):
    row = scene.row(events, position=scene.cited["position"])
    forged = WatchResponse.FromString(decompress(row["body"]))
    forged.events[0].writer.name = "other"
    bodies = [b"junk", compress(b""), compress(forged.SerializeToString())]
    for values in [{"chain": b"other"}, *({"body": body} for body in bodies)]:
        with scene.caught(events, at=scene.cast.ada, saying="events"):
            scene.edit(events, row, **values)
    with scene.caught(events, at=scene.cast.ada, saying="events"):
        scene.delete(events, row)
    with scene.caught(events, at="", saying="events"):
        scene.insert(events, row, position=scene.size + 1)


def test_a_damaged_source_is_caught(scene):
    pieces, sources, source_id = tables.source_pieces, tables.sources, scene.cast.source
    piece, source = (scene.row(table, source_id=source_id) for table in (pieces, sources))
    with scene.caught(pieces, at=source_id):
        scene.edit(pieces, piece, content=altered(piece["content"]))
    with scene.caught(pieces, at=source_id):
        scene.insert(pieces, piece, number=1)
    with scene.caught(pieces, at=source_id):
        scene.delete(pieces, piece)
    for size_bytes in (source["size_bytes"] + 1, 0, -1, 2**62):
        with scene.caught(sources, at=source_id):
            scene.edit(sources, source, size_bytes=size_bytes)
    with scene.caught(sources, pieces, at=source_id, saying="missing"):
        scene.delete(sources, source)
        scene.delete(pieces, piece)
    with scene.caught(pieces, at=scene.cast.erased_source, saying="erased"):
        scene.insert(pieces, piece, source_id=scene.cast.erased_source, content=b"Noor's letter")
