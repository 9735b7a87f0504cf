"""A server that is told a story matches the model: now, at every position, and at any time."""

from collections import Counter
from contextlib import closing
from itertools import chain

import pytest

from neotoma_server.store import tables
from neotoma_server.store.opening import open_database
from tests.model import stories
from tests.model.space import kind_of
from tests.model.telling import Telling
from tests.proofs.vandal import assert_sound
from tests.server.raw import Raw

WRITES = 80
REVERTS = 10


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", [1])
def test_every_kind_of_observation_matches_the_model_at_every_moment(server, seed):
    raw, database = Raw(server), open_database(server.database_url, server.data_dir)
    steps_with = Counter()
    with raw.channel, closing(database):
        telling = Telling(server, raw, seed)
        for observations in chain(telling.story.writes(WRITES), telling.story.regrets(REVERTS)):
            telling.write(observations)
            telling.check_the_present()
            with database.reading() as connection:
                for table in (tables.cells, tables.keyframes):
                    steps_with[table.name] += bool(connection.execute(table.select()).all())
        # The engines differ only in the few queries that every position uses.
        telling.check_positions(step=3 if server.database_url else 1)
        for _ in range(15):
            telling.check_a_valid_time()
    assert_sound(server)

    # The story must have reached what it is here to test.
    assert set(map(kind_of, telling.story.records)) == {*stories.KIND_WEIGHTS, "revert", "unrevert"}
    assert min(steps_with.values()) > WRITES // 4, steps_with
