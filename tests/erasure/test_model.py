"""With erasures among them, the same writes still give the model's state in any order."""

from itertools import islice
from random import Random

import pytest

from neotoma.v1.write_pb2 import AcceptedWrite
from tests.harness.wire import text_facts
from tests.model import stories
from tests.model.checks import Checks
from tests.model.space import ERASABLE, Space, kind_of, type_of, without_erased
from tests.model.telling import Telling
from tests.model.test_arrival_order import told_elsewhere
from tests.proofs.vandal import assert_sound
from tests.server.raw import Raw


def test_erasures_that_arrive_amid_what_they_take_leave_the_models_state(server):
    random = Random(4)
    erased = random.sample(sorted(stories.KEYS), 3)
    afresh = text_facts(type_of(erased[0]), stories.KEYS[erased[0]], {"title": "Afresh"})

    def ending(story):
        for _ in range(8):
            yield story.single_erasures(3)
        yield from ([stories.about(entity_id, erase={})] for entity_id in erased)
        yield [afresh]

    writes = told_elsewhere(random, ending, 0.12)
    told = [record for _, _, records in writes for record in records]
    assert {"revert", "unrevert"} <= set(map(kind_of, told))
    kept = without_erased(told)
    assert {kind_of(r) for r in told if r not in kept} == {*ERASABLE}
    spared = without_erased([r for r in told if not r.observation.erase.observation_id])
    assert {kind_of(r) for r in spared if r not in kept} == {*ERASABLE}
    model = Space(kept)

    random.shuffle(writes)
    raw = Raw(server)
    with raw.channel:
        checks = Checks(raw, random)
        for start in range(0, len(writes), 5):
            batch = writes[start : start + 5]
            checks.call("Import", writes=[AcceptedWrite(write=w, receipt=r) for w, r, _ in batch])
        present = checks.snapshots(model)
        position = checks.call("GetInfo").position
        assert checks.snapshots(model, {"known_at_position": position}) == present
        for entity_id in stories.KEYS:
            checks.links(model, entity_id)
        checks.timeline(model)
        checks.identifiers(model)
        for _ in range(10):
            checks.query(model)


@pytest.mark.one_engine
def test_at_their_origin_erasures_change_the_past_as_the_model_says(server):
    raw = Raw(server)
    with raw.channel:
        telling = Telling(server, raw, seed=3)
        story = telling.story
        # The start of a long story, before its large writes.
        for number, observations in enumerate(islice(story.writes(200), 24)):
            telling.write(observations)
            if number == 15:
                telling.write([stories.about(stories.BUSY, erase={})])
            if number > 10 and number % 4 == 0:
                telling.write(story.single_erasures(3))
                telling.check_the_present()
        telling.check_positions(step=12)
        for _ in range(3):
            telling.check_a_valid_time()
    assert_sound(server)
    assert {bool(r.target) for r in story.records if kind_of(r) == "erase"} == {True, False}
