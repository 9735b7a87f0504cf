"""The files in surface/, each of which records one part of what the release offers.

A line is `name` or `name: description`. Today's code must have every name, with a description
that keeps the recorded one's promise. It may have more.
"""

from pathlib import Path

FOLDER = Path(__file__).parent / "surface"
_HEADING = "# What the release offers. Written by `python -m tests.promises.record`; never edit it."


def recorded(part):
    lines = (FOLDER / f"{part}.txt").read_text().splitlines()[1:]
    return dict(line.partition(": ")[::2] for line in lines)


def write(part, surface):
    lines = (f"{name}: {said}" if said else name for name, said in surface.items())
    (FOLDER / f"{part}.txt").write_text("\n".join([_HEADING, *lines, ""]))


def has_every_word(promised, found):
    """A word that ends in `!` is something that the caller must give, so none may be added."""
    old, new = set(promised.split()), set(found.split())
    demands = {word for word in new if word.endswith("!")}
    return demands <= old and {word.rstrip("!") for word in old} <= {w.rstrip("!") for w in new}


def broken(part, today, keeps=has_every_word):
    """A line for each recorded name that `today` lacks or has changed."""
    return [
        f"{name} was `{promised}` and is `{today[name]}`" if name in today else f"{name} is gone"
        for name, promised in recorded(part).items()
        if name not in today or not keeps(promised, today[name])
    ]
