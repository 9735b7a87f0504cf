"""Today's server takes over what the release stored, and syncs with one that is not upgraded."""

from neotoma.v1.entity_service_pb2 import ListEntitiesRequest, Query
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.fixtures import story
from tests.harness import release
from tests.harness.programs import INSTALLED
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.harness.wire import Signer, open_channel, text_facts
from tests.promises.shell import Shell

ONCE = "memo --key once text=Once --idempotency-key once"


def set_up(run):
    """The settings, which are not in the log."""
    run("key create", "scout --allow read:contact --talk")
    run("key rotate", "scout")
    run("policy set", "feedback --guests read_own")
    run("space create", "annex")
    run("store", "memo --key apart text=Apart --space annex")
    run("subscription create", "triage --from-beginning")
    run("send", "Hello --to scout")
    return run("guest submit", "feedback wish=Faster")["read_back_token"]


def answers(run, cast, size, read_back_token):
    """Asked with the release's command, to which later additions are invisible."""
    questions = [
        *(f"list {name} --include-deleted" for name in story.TYPES),
        *(f"get {cast.meter} --known-at {size - back}" for back in (20, 70)),
        f"get {cast.ada} --valid-at 2024-05-02",
        f"get {cast.merged}",
        f"why {cast.ada} city",
        f"traverse {cast.ada}",
        f"links {cast.firm}",
        f"watch --from start --count {size}",
        f"guest follow --token={read_back_token}",
        "list firm --where 'name=Næstved Looms 织机'",
        "list memo --space annex",
        "lookup king@example.com",
        "search looms",
        "inbox --as scout",
        *("changes", "conflicts", "timeline", "types", "digest", "audit"),
        *("schema list", "source list", "key list", "policy list", "subscription list"),
    ]
    found = {question: run.lines(question) for question in sorted(questions, key=is_a_watch)}
    assert all(found.values())
    return found


def is_a_watch(question):
    return question.startswith("watch")


def test_what_the_release_stored_opens_unchanged(database_url, tmp_path):
    with (
        release.ReleasedServer(tmp_path, database_url) as server,
        Shell(release.programs(), server) as old,
        Shell(INSTALLED, server) as new,
    ):
        read_back_token, signer, client = set_up(old), Signer(server), server.client()
        cast = story.tell(client)
        signed = signer.request([text_facts("memo", "signed", {"text": "Signed"})])
        memos = ListEntitiesRequest(query=Query(entity_type="memo"), page_size=2)
        with open_channel(server) as channel:
            first_reply = WriteServiceStub(channel).Write(signed, metadata=signer.metadata)
            stored_once = old("store", ONCE)
            page = EntityServiceStub(channel).ListEntities(memos, metadata=signer.metadata)
        size = stored_once["position"]
        heard = old.lines("watch", "--subscription triage --count 5")
        checkpoint = old("checkpoint")["checkpoint"]
        before = answers(old, cast, size, read_back_token)
        events = before[f"watch --from start --count {size}"]

        server.upgrade()

        assert answers(old, cast, size, read_back_token) == before

        # Cursors, a cursor file and a page token carry on where they were.
        resumed = new.lines("watch", f"--from={events[40]['cursor']} --count 2")
        heard += new.lines("watch", "--subscription triage --count 5")
        assert cursors(resumed) == cursors(events[41:43])
        assert cursors(heard) == cursors(events[:10])
        with open_channel(server) as channel:
            memos.page_token = page.next_page_token
            rest = EntityServiceStub(channel).ListEntities(memos, metadata=signer.metadata)
            replay = WriteServiceStub(channel).Write(signed, metadata=signer.metadata)
        listed = [memo["entity_id"] for memo in before["list memo --include-deleted"]]
        assert [memo.entity_id for memo in (*page.snapshots, *rest.snapshots)] == listed[:4]

        # The same bytes, or the same idempotency key, get the first reply.
        first_reply.replayed = True
        assert replay == first_reply
        assert old("store", ONCE) == stored_once | {"replayed": True}
        assert new("store", ONCE)["position"] == size

        # New writes build on the stored state, to the same effect as a replay of the whole log.
        client.store("contact", {"email": "ada@example.com", "city": "Ghent"}, source="crm")
        client.store("firm", {"tags": ["silk"], "limits": {"units": 1}}, key="looms")
        client.store("survey", {"q1": 9}, key="spring")
        assert "city" not in client.get(cast.ada).conflicts
        verified = new("verify")
        assert (verified["damage"], verified["extends"]) == ([], checkpoint)
        assert old("checkpoint")["checkpoint"]["position"] == size + 3


def cursors(events):
    return [event["cursor"] for event in events]


def test_it_syncs_with_the_release_before_and_after_that_is_upgraded(tmp_path):
    """In the tour of the release's server, it is the release that dials and sends every kind."""
    with release.ReleasedServer(tmp_path / "old") as released, Server(tmp_path / "new") as today:
        old, new = released.client(), today.client()
        cast = story.tell(new)
        old.store("contact", {"email": "ada@example.com", "city": "Oslo"}, source="apart")
        old.add_peer("new", new.info().public_key, allow=["erase"])
        new.add_peer("old", old.info().public_key, address=released.address)

        def wait_for_agreement():
            wait_until(lambda: old.digest().digest == new.digest().digest, "the same state")

        wait_for_agreement()
        cities = {claim.value for claim in old.get(cast.ada).conflicts["city"]}
        assert cities == {"London", "Ghent", "Oslo"}
        wait_until(lambda: cast.source in [s.source_id for s in old.sources()], "the source")
        assert not old.verify().damage
        assert not new.verify().damage

        released.upgrade()
        for side in (old, new):
            side.store("memo", {"text": "After"}, new=True)
        wait_for_agreement()
        assert old.count("memo") == 5
