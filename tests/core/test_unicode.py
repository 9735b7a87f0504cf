"""Identity and search follow Unicode 14.0, whichever version Python has."""

import sys
import unicodedata
from hashlib import sha256

import pytest

from neotoma._protocol.identity import entity_id_by_key
from neotoma._protocol.unicode import is_known
from neotoma_server.core import identity
from neotoma_server.search import text

# A capital that folds from Unicode 16, a modifier letter that decomposes from 15, and a mark that
# is put in order from 15.
NEWER = "\ua7cb\U0001e030\U0001e08f"
# The two planes that have scripts and symbols.
CODES = [*range(1, 0xD800), *range(0xE000, 0x20000)]


@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="It needs those tables.")
def test_the_known_characters_are_those_of_unicode_14():
    every = map(chr, range(sys.maxunicode + 1))
    assert all(is_known(each) == (unicodedata.category(each) != "Cn") for each in every)


@pytest.mark.parametrize(
    ("change", "digest"),
    [
        (identity.exact, "fc5a1fb04fb54903"),
        (identity.folded, "85d5e933e471f5c4"),
        (text.folded, "5dd81a048b3054fb"),
    ],
)
def test_every_character_gives_what_it_gives_on_python_3_11(change, digest):
    changed = change("".join(f"A{chr(code)}\u0323" for code in CODES))
    assert sha256(changed.encode()).hexdigest()[:16] == digest


def test_newer_characters_never_reach_pythons_tables(monkeypatch):
    normalize = unicodedata.normalize

    def of_a_newer_python(form, given):
        return normalize(form, given.translate(dict.fromkeys(map(ord, NEWER), "x")))

    name, analyzer = f"É{NEWER}E\u0301", text.Analyzer(["french"])
    entity_id = entity_id_by_key("thing", name)
    monkeypatch.setattr(unicodedata, "normalize", of_a_newer_python)

    assert identity.folded(name) == f"é{NEWER}é"
    assert entity_id_by_key("thing", name) == identity.entity_id_by_key("thing", name) == entity_id
    assert analyzer.terms_of(name) == ["e", *NEWER, "e"]
