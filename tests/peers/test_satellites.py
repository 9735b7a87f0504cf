"""A central server on Postgres, with a satellite on SQLite at each of two clients."""

import re

import pytest

from neotoma import GuestClient, Reference, facts
from tests.examples.test_examples import blocks
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.peers.sites import Sites, failure_of

SHARED_TYPES = ["feedback", "conversation", "message", "participant"]


@pytest.fixture(scope="module")
def second_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("satellite")) as server:
        yield server


@pytest.fixture
def network(_shared_server_on, second_server, entity_type):
    """The satellites grant everything, as their owners could. Only the centre limits them."""
    with Sites(entity_type) as sites:
        centre = sites.open("centre", _shared_server_on("postgres"))
        acme = sites.open("acme", _shared_server_on("sqlite"))
        birch = sites.open("birch", second_server)
        for satellite in acme, birch:
            centre.accept(satellite, types=SHARED_TYPES, allow=["sources"])
            satellite.dial(centre)
        yield centre, acme, birch


def test_a_guest_on_a_satellite_sees_the_central_answer_live(network):
    centre, *satellites = network
    satellites[0].client.change_peer("centre", types=SHARED_TYPES, allow=["schemas"])
    for satellite in satellites:  # Their guests give the same name.
        converse(centre, satellite)


def test_a_name_that_one_satellite_used_first_does_not_silence_answers_to_another(network):
    centre, acme, birch = network
    acme.client.send("Hello", to=["helpdesk"])  # This begins the participant "owner" too.
    acme.client.sync_peer("centre")
    private = centre.client.send("For the helpdesk alone", to=["helpdesk"])
    converse(centre, birch)
    assert private.message_id not in {entry.entity_id for entry in birch.client.changes()}


def converse(centre, satellite):
    satellite.client.set_policy("feedback", guests="read_own")
    with (
        centre.client.watch(types=["feedback"], timeout=60) as daemon,
        centre.client.watch_inbox(start="now", timeout=60) as inbox,
        GuestClient(satellite.server.address, space=satellite.client.session.space) as guest,
    ):
        token = guest.submit("feedback", {"text": "Add dark mode"}, name="Ivo").read_back_token
        news = guest.watch_submission(token, timeout=60)
        assert next(news).fields == {"text": "Add dark mode"}

        event = next(daemon)
        assert (event.writer, event.tier, event.origin) == (
            "guest:Ivo",
            "CLAIMED",
            satellite.instance_id,
        )
        centre.client.send("It is planned.", about=event.entity_id)
        assert next(news).body == "It is planned."
        centre.client.update(event.entity_id, {"status": "planned"})
        assert next(news).fields["status"] == "planned"

        guest.reply(token, "Thanks.")
        thanks = next(inbox)
        assert thanks.body == next(news).body == "Thanks."
        centre.client.send("You are welcome.", reply_to=thanks.message_id)
        assert next(news).body == "You are welcome."


def test_two_satellites_learn_nothing_of_each_other(network):
    centre, acme, birch = network
    secrets = {}
    for satellite in acme, birch:
        name = satellite.name
        scan = satellite.client.upload_source(f"scan of {name}".encode()).source_id
        own = satellite.note(f"from {name}", "feedback", source_id=scan)
        centre.wait_for(f"from {name}", type="feedback")
        # What the centre says about it has the centre as its origin, and must be withheld too.
        report = centre.client.upload_source(f"report on {name}".encode()).source_id
        centre.client.store(
            "feedback", {"status": f"done for {name}"}, entity_id=own, source_id=report
        )
        sent = centre.client.send(f"Dear {name}", about=own)
        follow_up = centre.client.store("feedback", {"follows": Reference(own)}, key=f"re {name}")
        ids = {own, sent.message_id, sent.conversation_id, follow_up.entity_id}
        secrets[satellite] = ids, {scan, report}
    centre.client.write(
        [facts("invoice", {"total": 5}, key="private"), facts("feedback", {"n": 1}, key="for all")]
    )
    wait_until(lambda: len(list(centre.client.sources())) == 4, "the scans")

    for satellite, other in (acme, birch), (birch, acme):
        client = satellite.client
        client.sync_peer("centre", from_start=True)
        log = list(client.changes())
        mentioned = {entry.entity_id for entry in log}
        assert secrets[satellite][0] <= mentioned
        assert {source.source_id for source in client.sources()} == secrets[satellite][1]
        for secret in (*secrets[other][0], *secrets[other][1], other.instance_id, other.name):
            assert secret not in repr(log)
        assert "for all" in satellite.keys("feedback")
        assert "invoice" not in {entry.entity_type for entry in log}
        assert client.compare_peer("centre").differences == []


def test_a_satellite_sends_no_schema_and_gets_no_source_unless_allowed(network):
    centre, acme, _ = network
    centre.client.change_peer("acme", deny=["sources"])
    source_id = centre.client.upload_source(b"internal").source_id
    centre.note("cites", "feedback", source_id=source_id)
    acme.client.define_schema("feedback", fields={"mood": "text"})
    assert acme.client.sync_peer("centre").status.held_back_by_peer_count == 1
    assert acme.keys("feedback") == {"cites"}
    assert failure_of(acme.client.source, source_id).reason == "SOURCE_NOT_FOUND"
    assert "mood" not in centre.client.field_settings("feedback")

    centre.client.change_peer("acme", allow=["schemas", "sources"])
    acme.client.sync_peer("centre")
    assert acme.client.source(source_id).size_bytes == len(b"internal")
    assert "mood" in centre.client.field_settings("feedback")


def test_a_split_at_the_centre_carries_nothing_to_another_satellite(network):
    centre, acme, birch = network
    scan = acme.client.upload_source(b"scan of acme").source_id
    stored = acme.client.store("feedback", {"text": "from acme"}, key="own", source_id=scan)
    acme.client.sync_peer("centre")
    moved = centre.client.split([stored.results[0].observation_id], key="moved").entity_id
    centre.client.update(moved, {"status": "done for acme"})
    for satellite in acme, birch:
        satellite.client.sync_peer("centre")
    assert acme.client.get(moved).fields == {"text": "from acme", "status": "done for acme"}
    assert "acme" not in repr(list(birch.client.changes()))
    assert list(birch.client.sources()) == []


def follow_the_recipe(centre, satellite):
    """Gives the settings that docs/peers.md has, to peers that are there already."""
    recipe = blocks("docs/peers.md", "sh", under="Satellites")[0].replace("\\\n", " ")
    at_centre, at_satellite = (line for line in recipe.splitlines() if " peer add " in line)
    for site, name, line in (
        (centre, satellite.name, at_centre),
        (satellite, "centre", at_satellite),
    ):
        site.client.change_peer(
            name,
            types=re.findall(r"--type (\S+)", line),
            allow=re.findall(r"--allow (\S+)", line),
            internal=re.findall(r"--internal (\S+)", line),
            own_only="--own-only" in line,
        )


def test_the_recipe_sends_only_what_is_theirs_or_shared(network):
    centre, acme, birch = network
    for satellite in acme, birch:
        follow_the_recipe(centre, satellite)
    for satellite in acme, birch:
        converse(centre, satellite)
    own = acme.note("own", "feedback")
    acme.client.sync_peer("centre")
    report = centre.client.upload_source(b"secret report").source_id
    centre.client.send("A secret between us", to=["triage"])
    centre.client.store("feedback", {"note": "A secret"}, entity_id=own, source_id=report)
    centre.client.update(own, {"status": "seen"})
    centre.note("secret plan", "feedback")
    roadmap = centre.note("roadmap", "feedback")
    centre.client.change_peer("acme", share=[roadmap])

    preview = list(centre.client.preview_peer("acme", page_size=2))
    for satellite in acme, birch:
        satellite.client.sync_peer("centre")
        assert "secret" not in repr(list(satellite.client.changes()))
        assert list(satellite.client.sources()) == []
        assert satellite.client.compare_peer("centre").differences == []
    assert acme.client.get(own).fields == {"text": "own", "status": "seen"}
    assert (acme.keys("feedback"), birch.keys("feedback")) == ({"own", "roadmap"}, set())
    held = {entry.provenance.observation_id for entry in acme.client.changes()}
    written = [e for e in centre.client.changes() if e.provenance.origin == centre.instance_id]
    sent = [entry for entry in written if entry.provenance.observation_id in held]
    # A built-in schema that the satellite has recorded for itself is sent, and not kept.
    assert [e for e in preview if e.entity_id] == [e for e in sent if e.entity_id]

    # An erasure reaches what is no longer shared, and says nothing to those who never had it.
    centre.client.change_peer("acme", share=[])
    for entity_id in own, roadmap:
        centre.client.erase(centre.client.plan_erasure(entity_id))
    for satellite in acme, birch:
        satellite.client.sync_peer("centre")
    assert acme.keys("feedback") == set()
    assert own not in repr(list(birch.client.changes()))


def test_terms_that_would_not_hold_are_refused(network):
    centre, *_ = network
    for settings, cause in [
        ({"internal": ["note"]}, "only to a peer that gets only its own"),
        ({"own_only": True, "types": ["*"]}, "limited by type"),
        ({"own_only": True, "share": ["invoice"]}, "not one of the peer's types"),
    ]:
        assert cause in str(failure_of(centre.client.change_peer, "acme", **settings))
