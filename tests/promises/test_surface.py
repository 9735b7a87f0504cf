"""What each release offered is still offered. The surface may only grow."""

import pytest

from tests.promises import commands, library
from tests.promises.records import broken, recorded


def test_python_names_keep_their_paths_and_signatures():
    today = library.surface_at(name for name, _ in recorded("python") if " " not in name)
    assert broken("python", today, library.keeps) == []


def test_commands_keep_their_arguments_and_flags():
    assert broken("commands", commands.surface()) == []


@pytest.mark.parametrize(
    ("today", "is_kept"),
    [
        ("(a, b=1, *, c=None)", True),
        ("(a=0, b=1, d=2, *, e=3, c=None, **more)", True),
        ("(a, b=1, c=None)", True),
        ("(z, b=1, *, c=None)", False),
        ("(a, d=2, b=1, *, c=None)", False),
        ("(a, *, b=1, c=None)", False),
        ("(a, /, b=1, *, c=None)", False),
        ("(a, b, *, c=None)", False),
        ("(a, b=2, *, c=None)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=None, d)", False),
        ("(*args, **kwargs)", False),
        ("", False),
    ],
)
def test_a_signature_may_only_take_more(today, is_kept):
    assert library.keeps("(a, b=1, *, c=None)", today) is is_kept
