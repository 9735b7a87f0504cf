"""One observation can be erased, and the rest of its entity stays."""

from contextlib import closing
from itertools import permutations

import pytest

from neotoma import Draft, facts
from neotoma._protocol.signing import format_version_of
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import WriteHeader
from neotoma_server.instance import open_instance
from neotoma_server.maintenance.rebuild import rebuild
from tests.erasure.test_spreading import NOW_US, nodes, take_in, write_on  # noqa: F401
from tests.erasure.traces import erase, tables_holding
from tests.harness.wire import text_facts
from tests.peers.sites import failure_of
from tests.proofs.vandal import assert_sound
from tests.search.finding import searched

SECRET = "zyxnumbat"


def erasure_of(entity_id, observation_id, **more):
    entity_type = entity_id.rpartition("_")[0]
    statement = {"observation_id": observation_id, **more}
    return Observation(entity_type=entity_type, entity_id=entity_id, erase=statement)


def test_a_pasted_secret_goes_from_every_read_and_the_rest_stays(here, owner, tmp_path):
    ada = owner.store("person", {"name": "Ada", "note": "harmless"}, key="ada")
    pasted = owner.update(ada.entity_id, {"note": SECRET}, based_on=[ada.observation_id])
    bo = owner.store("person", {"name": "Bo"}, key="bo", based_on=[pasted.observation_id])
    owner.write([facts("person", {"visits": n}, key="ada") for n in range(70)])  # For keyframes.
    owner.link(bo.entity_id, "knows", ada.entity_id, {"since": "May"})
    relinked = owner.link(bo.entity_id, "knows", ada.entity_id, {"since": SECRET})
    revert = owner.revert(owner.plan_revert(observation_ids=[pasted.observation_id]))
    assert searched(owner, "harmless").hits

    erased = erase(owner, observation_ids=[pasted.observation_id, relinked.observation_id])
    owner.unrevert(revert.observation_id)

    fields = {"name": "Ada", "note": "harmless", "visits": 69}
    assert owner.get(ada.entity_id).fields == fields
    assert owner.get(ada.entity_id, known_at=relinked.position).fields == fields
    assert [link.properties for link in owner.links(bo.entity_id)] == [{"since": "May"}]
    assert [hit.entity_id for hit in searched(owner, "harmless").hits] == [ada.entity_id]
    assert not searched(owner, SECRET).hits
    assert tables_holding(here.server, SECRET) == set()
    [basis] = owner.why(bo.entity_id, "name").claims[0].bases
    assert (basis.status, basis.cause) == ("withdrawn", "erased")
    [entry] = [entry for entry in owner.history(ada.entity_id) if entry.kind == "erase"]
    assert entry.target_observation_id == pasted.observation_id
    assert erased.position > relinked.position

    space = owner.session.space
    assert_sound(here.server, space)
    owner.export_archive(tmp_path / "archive")  # Which checks it, as an auditor would.
    digest = owner.digest().digest
    instance = open_instance(here.server.data_dir, here.server.database_url)
    with closing(instance.database):
        rebuild(instance, space, lambda *_: None)
    assert owner.digest().digest == digest
    assert_sound(here.server, space)


@pytest.mark.one_engine
def test_the_command_takes_an_observation_by_its_id_or_the_start_of_it(cli, owner):
    source_id = owner.upload_source(b"paste").source_id
    kept, pasted = (owner.store("memo", {name: "x"}, key="a") for name in ("kept", "pasted"))
    only = owner.store("memo", {"text": "x"}, key="b", source_id=source_id)
    shown = cli.text("erase", pasted.observation_id, "--yes").splitlines()
    assert shown[:2] == [
        "Observations to erase:",
        f"  {pasted.observation_id}  on {kept.entity_id} (pasted)",
    ]
    assert owner.get(kept.entity_id).fields == {"kept": "x"}
    assert "There is no" in cli.error("erase", pasted.observation_id, "--yes")

    cli.text("erase", only.observation_id[:12], "--with-sources", "--yes")
    assert (owner.count("memo"), list(owner.sources())) == (1, [])
    assert [entry["kind"] for entry in cli.lines("history", only.entity_id)] == ["erase"]
    assert "no entity or observation" in cli.error("erase", "0" * 12, "--yes")


@pytest.mark.one_engine
def test_what_cannot_be_erased_so_is_refused(owner, agent):
    ada, bo = (owner.store("person", {"n": 1}, key=key) for key in ("ada", "bo"))
    memo = owner.store("memo", {"n": 1}, key="memo")
    deleted = owner.delete(bo.entity_id).observation_id
    for observation, says in (
        (erasure_of(bo.entity_id, deleted), "Only facts, corrections and links"),
        (erasure_of(bo.entity_id, ada.observation_id), f"is on {ada.entity_id}"),
        (erasure_of(bo.entity_id, memo.observation_id), "There is no"),
        (erasure_of(bo.entity_id, "no ID"), "40 hex digits"),
        (erasure_of(bo.entity_id, bo.observation_id, source_id="0" * 64), "not both"),
    ):
        assert says in failure_of(owner.write, [Draft(observation)]).message
    assert "Only facts" in failure_of(owner.plan_erasure, observation_ids=[deleted]).message
    for grants, reason in (
        (("erase:memo", "read:*"), "NOT_GRANTED"),
        (("erase:*", "read:memo"), "OBSERVATION_NOT_FOUND"),
    ):
        planning = agent(*grants).plan_erasure
        assert failure_of(planning, observation_ids=[ada.observation_id]).reason == reason


def test_it_goes_in_any_order_of_arrival_and_never_comes_back(nodes):  # noqa: F811
    writer, _, third = nodes
    writer.reset(lambda: NOW_US)
    kept = write_on(writer, text_facts("person", "ada", {"kept": "yes"}))
    pasted = write_on(writer, text_facts("person", "ada", {"pasted": "yes"}))
    record = writer.records()[-1]
    statement = erasure_of(record.entity_id, record.observation_id)
    erasure = write_on(writer, statement)
    assert format_version_of([statement]) == 2
    assert WriteHeader.FromString(erasure.write.header).format_version == 2

    for order in permutations([kept, pasted, erasure]):
        for batches in ([order], [[write] for write in order]):
            third.reset(lambda: NOW_US)
            for batch in batches:
                take_in(third, *batch)
            assert take_in(third, pasted) == 0
            held = [name for r in third.records() for name in r.observation.facts.fields]
            assert held == ["kept"]
            assert third.digest() == writer.digest()
            third.verify()
