"""A plan finds where else a person is named, and their reasons go with them."""

from io import BytesIO

import pytest

from neotoma import Draft, Reference, merge
from neotoma.v1.observation_pb2 import Observation
from tests.erasure.traces import erase
from tests.peers.sites import failure_of

pytestmark = pytest.mark.one_engine

ZOE = {"name": "Zoë Okafor", "email": "zo@example.com", "phone": "+44 20 7946 0958"}


def test_mentions_are_found_however_they_are_written_and_only_whole_ones_are_taken(owner):
    zoe = owner.store("contact", ZOE | {"name": "Zoë Adeyemi"}).entity_id
    owner.correct(zoe, {"name": "Zoë Okafor"})
    cases = {
        "Lunch with ZOE  OKAFOR.": ("Zoë Okafor", False),
        "Born Zoe\u0308 Adeyemi": ("Zoë Adeyemi", False),
        "Write to <Zo@Example.com>": ("zo@example.com", False),
        "Ring (020) 7946-0958 first": ("+44 20 7946 0958", False),
        "昨天见了佐伊。": ("佐伊", False),
        "Okafor's cousin": ("Okafor", True),
        "Zoetrope, ozo@example.com, 7946 0959": None,
    }
    notes = {text: owner.store("memo", {"text": [{"a": text}]}, key=text[::-1]) for text in cases}
    superseded, deleted, *_ = notes.values()
    owner.update(superseded.entity_id, {"text": "Lunch"})
    owner.delete(deleted.entity_id)

    plan = owner.plan_erasure(zoe, names=["佐伊"])
    assert {each.observation_id: (each.mention, each.is_partial) for each in plan.mentions} == {
        notes[text].observation_id: found for text, found in cases.items() if found
    }
    assert plan.observations == []

    erase(owner, zoe, names=["佐伊"], with_mentions=True)
    assert sorted(str(memo.fields["text"]) for memo in owner.list("memo")) == [
        "Lunch",
        "[{'a': \"Okafor's cousin\"}]",
        "[{'a': 'Zoetrope, ozo@example.com, 7946 0959'}]",
    ]
    assert "a letter or a digit" in failure_of(owner.plan_erasure, names=["--"]).message


def test_the_command_lists_referrers_and_mentions_and_takes_those_chosen(cli, owner, agent):
    zoe = owner.store("contact", ZOE).entity_id
    liking = owner.store("liking", {"of": Reference(zoe), "name": "Green tea"}, key="t").entity_id
    firm = owner.store("firm", {"stock": "Green tea"}, key="firm").entity_id
    named = owner.store("firm", {"buyer": "Zoë Okafor"}, key="firm").observation_id
    maybe = owner.store("memo", {"text": "Ask Zoe"}, key="memo")
    assert cli.text("erase", zoe, "--dry-run").splitlines()[2:-1] == [
        "Mentions that stay, without --with-mentions:",
        f'  {named}  on {firm} (buyer), which says "Zoë Okafor"',
        "Possible mentions that stay, unless you add their IDs:",
        f'  {maybe.observation_id}  on {maybe.entity_id} (text), which says "Zoë"',
        "Entities that stay, but refer to these and may name them:",
        f"  {liking}",
    ]
    assert agent("erase:*", "read:contact").plan_erasure(zoe).mentions == []
    assert "It takes nothing" in cli.run("erase", "--name", "Okafor", "--yes").err

    cli.text("erase", zoe, liking, maybe.observation_id, "--with-mentions", "--yes")
    assert [entity.fields for entity in owner.list()] == [{"stock": "Green tea"}]


def test_reasons_that_others_gave_about_an_entity_go_and_can_be_given_again(owner):
    ada, bo, cy, di, ed = (owner.store("person", {"n": 1}, key=key).entity_id for key in "abcde")
    owner.link(bo, "knows", ada)
    owner.unlink(bo, "knows", ada, reason="They fell out.")
    first = [merge(cy, ada, reason="duplicate")]
    owner.write(first, idempotency_key="first")
    owner.unmerge(cy, reason="Her twin.")
    owner.merge(cy, bo)
    owner.unmerge(cy, reason="Unrelated.")

    erase(owner, ada, with_sources=True)
    assert owner.write(first, idempotency_key="first").replayed
    assert [source.size_bytes for source in owner.sources()] == [len("Unrelated.")]

    owner.merge(cy, bo, reason="duplicate")
    again = [merge(di, ed, reason="duplicate")]
    assert [owner.write(again, idempotency_key="again").replayed for _ in "12"] == [False, True]
    merged = next(entry for entry in owner.history(ed) if entry.kind == "merge")
    owner.download_source(merged.provenance.source_id, content := BytesIO())
    assert content.getvalue().rstrip() == b"duplicate"


def test_reasons_given_about_other_things_are_listed_if_they_name_the_person(cli, owner, agent):
    zoe = owner.store("contact", ZOE).entity_id
    memo, firm = (owner.store(name, {"n": 1}, key="a") for name in ("memo", "firm"))
    owner.delete(firm.entity_id, reason="Zoë Okafor has left it.")
    owner.retract(memo.observation_id, reason="Okafor says no.")
    owner.reinstate(memo.observation_id, reason="Nobody minds.")
    owner.revert(owner.plan_revert(writer="owner", types=["memo"]), reason="By zo@example.com")
    of_any_type = Observation(revert={"observation_ids": [firm.observation_id]})
    owner.write([Draft(of_any_type, cited_reason="Asked for by Zoe Okafor")])

    def reasons(plan):
        return sorted((each.mention, each.is_partial, each.citing_types) for each in plan)

    plan = owner.plan_erasure(zoe, with_sources=True)
    assert plan.sources == []
    assert reasons(plan.kept_sources) == [
        ("Okafor", True, ["memo"]),
        ("Zoë Okafor", False, []),
        ("Zoë Okafor", False, ["firm"]),
        ("zo@example.com", False, ["memo"]),
    ]
    limited = agent("erase:*", "read:contact", "read:memo").plan_erasure(zoe)
    assert reasons(limited.kept_sources) == [("Okafor", True, ["memo"])]

    shown = cli.text("erase", zoe, "--with-mentions", "--yes")
    assert 'reason.txt, 15 bytes, which says "Okafor"' in shown.partition("by --source:")[2]
    assert sorted(source.size_bytes for source in owner.sources()) == [13, 15]
    owner.verify()
