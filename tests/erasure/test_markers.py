"""Whatever took a person's text, once they are forgotten it is in no place that is called done."""

from contextlib import closing
from functools import partial
from random import Random
from types import SimpleNamespace

from neotoma import ExternalActor, Reference, Turn, facts
from neotoma_server.store.opening import open_database
from tests.erasure.traces import erase, files_holding, statistics_holding, tables_holding
from tests.harness.server import Server
from tests.mirrors.test_folder import mirrored
from tests.search.finding import searched

# It is its own stem, or the search index would hold it unseen.
MARKER = "zyxdunnart"
HOLDING_TEXT = {
    *("observations", "entities", "cells", "keyframes", "index_entries"),
    *("sources", "source_pieces", "search_pages"),
}
SEEDS = {"sqlite": 1, "postgres": 2}


def in_values(c, at):
    nested = {"tags": [at.text, "plain"], "address": {at.text: [{"street": at.text}]}}
    c.store("contact", nested, entity_id=at.person, remove={"tags": [f"Not {at.text}"]})


def in_a_spilled_entity_with_keyframes(c, at):
    c.store("contact", {f"f{n}": at.text for n in range(110)}, entity_id=at.person)
    c.write([facts("contact", {"visits": n}, entity_id=at.person) for n in range(66)])


def in_provenance(c, at):
    source_id = c.upload_source(at.text.encode(), name=f"{at.text}.txt").source_id
    cited = {"source": at.text, "locator": at.text, "source_id": source_id, "reason": at.text}
    actor = ExternalActor("forum", at.text, at.text)
    c.store("contact", {"city": "Ghent"}, entity_id=at.any, on_behalf_of=actor, **cited)


def in_a_correction(c, at):
    c.correct(at.any, {"notes": at.text}, reason=at.text)


def in_what_was_taken_back(c, at):
    retracted, reverted = (c.store("contact", {n: at.text}, entity_id=at.any) for n in "xy")
    c.retract(retracted.observation_id, reason=f"{at.text} erred")
    c.reinstate(retracted.observation_id, reason=f"{at.text} was right")
    c.retract(retracted.observation_id)
    plan = partial(c.plan_revert, observation_ids=[reverted.observation_id])
    c.unrevert(c.revert(plan(), reason=f"{at.text} asks").observation_id, reason=f"{at.text} begs")
    c.revert(plan())


def in_a_split(c, at):
    moved = c.store("contact", {"alter_ego": at.text}, entity_id=at.any)
    c.split([moved.observation_id], new=True, reason=f"Not {at.text}'s")


def in_links(c, at):
    for near, far in ((at.person, at.other), (at.other, at.person)):
        c.link(near, "knows", far, {"from": at.text}, reason=f"{at.text} met")
        c.unlink(near, "knows", far, reason=f"{at.text} parted")
    c.link(at.other, "thanks", at.other, {"for": at.text})
    c.link(at.other, "blames", at.other, reason=f"{at.text} says so")


def in_merges(c, at):
    twin = c.store("contact", {"title": at.text}, key=f"{at.text} twin").entity_id
    c.merge(twin, at.person, reason=f"Both are {at.text}")
    c.merge(at.other, at.person, reason=f"{at.text} again")
    c.unmerge(at.other, reason=f"Not {at.text}")


def in_a_deletion(c, at):
    for entity_id in at.person, at.other:
        c.delete(entity_id, reason=f"{at.text} left {entity_id}")
        c.restore(entity_id, reason=f"{at.text} is back at {entity_id}")


def in_references(c, at):
    c.store("task", {"title": "Call", "assignee": at.email}, new=True)
    c.store("note", {"about": Reference(at.person), "content": at.text}, new=True)


def in_a_document(c, at):
    name = f"minutes-{at.random.random()}.md"
    c.add_document(f"# Present\n\n{at.text} came.\n\n# Weather\n\nRain.".encode(), name=name)


def in_turns(c, at):
    said = [("Bo", f"Has {at.text} rung?"), (at.text, "Here."), ("Bo", "Good.")]
    talk = f"talk {at.random.random()}"
    c.add_turns([Turn(talk, str(n), *turn) for n, turn in enumerate(said)])


def in_messages(c, at):
    c.send("Hello", about=at.person, subject=at.text)
    c.delete(c.send(f"Deleted, about {at.text}", about=at.other).message_id)


PLACES = [place for name, place in list(globals().items()) if name.startswith("in_")]


def tell(client, random, marker):
    """Returns the person, and a contact who is only near them."""
    name, email = f"Ada {marker.title()}", f"{marker}@example.com"
    person = client.store("contact", {"name": name, "email": email}).entity_id
    other = client.store("contact", {"name": "Bo"}, new=True).entity_id
    for place in random.sample(PLACES, len(PLACES)) + random.sample(PLACES, 3):
        text = random.choice([name, name.upper(), email, f"Dr. {name}, née X"])
        at = SimpleNamespace(person=person, other=other, email=email, text=text, random=random)
        at.any = random.choice([person, other])
        place(client, at)
    return person, other


def test_the_marker_is_in_no_place_that_is_done(
    cli, engine, database_url, tmp_path, monkeypatch, request
):
    data, mirror = tmp_path / "data", tmp_path / "mirror"
    database = open_database(database_url, data) if database_url else None
    if database:
        name = database.engine.url.database
        with closing(database), database.engine.connect() as connection:
            connection.exec_driver_sql(
                f'ALTER DATABASE "{name}" SET log_min_duration_statement = 0'
            )

    with Server(data, database_url, options=["--log-level", "debug"]) as server:
        for variable in ("NEOTOMA_ADDRESS", "NEOTOMA_DATA_DIR"):
            monkeypatch.setenv(variable, server.env[variable])
        owner = server.client()
        owner.define_schema("contact", {"name": {"indexed": True}})
        person, other = tell(owner, Random(SEEDS[engine]), MARKER)
        assert searched(owner, MARKER).hits
        mirrored(cli, mirror)
        assert files_holding(mirror, MARKER)
        assert tables_holding(server, MARKER) >= HOLDING_TEXT
        if database:
            with closing(database), database.engine.connect() as connection:
                connection.exec_driver_sql("ANALYZE")
                assert statistics_holding(connection, MARKER) == set()

        erased = erase(owner, person, with_sources=True, with_threads=True, with_mentions=True)

        done = {place.kind for place in erased.places if place.state == "done"}
        assert done == {"tables", "indexes"} | (set() if database else {"files"})
        assert tables_holding(server, MARKER) == set()
        assert not searched(owner, MARKER).hits
        mirrored(cli, mirror)
        assert files_holding(tmp_path, MARKER) == set()  # The server's log is among them.
        assert owner.get(other).fields["name"] == "Bo"
        owner.verify()
    if database and not request.config.getoption("postgres_url"):  # Its log is out of reach.
        logged = request.getfixturevalue("postgres").log_text().lower()
        assert "insert into observations" in logged
        assert MARKER not in logged
        assert MARKER.title().encode().hex() not in logged
