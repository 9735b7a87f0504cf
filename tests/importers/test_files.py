import io

import pytest

from neotoma._importers.files import copied

NAMES = {"composed": "é.csv", "decomposed": "e\u0301.csv", "ascii locale": "\udcc3\udca9.csv"}


@pytest.mark.parametrize("spelling", NAMES)
def test_a_file_has_one_source_name_on_every_system(spelling):
    with copied(io.BytesIO(b"id"), NAMES[spelling]) as file:
        assert file.name == "é.csv"
