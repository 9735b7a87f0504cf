"""The files in surface/. Each release has a folder, with a file for each part of what it added.

A line is `name` or `name: description`. Today's code must have every name, with a description
that keeps each recorded one's promise. It may have more.
"""

from pathlib import Path

FOLDER = Path(__file__).parent / "surface"
_HEADING = "# What the release added. Written by `python -m tests.promises.record`; never edit it."


def recorded(part, release="*"):
    """Pairs of a name and a description. A name comes again for each release that changed it."""
    files = sorted(FOLDER.glob(f"{release}/{part}.txt"))
    assert files, f"Nothing is recorded in {release}/{part}.txt."
    lines = (line for file in files for line in file.read_text().splitlines()[1:])
    return [line.partition(": ")[::2] for line in lines]


def add(part, surface, release):
    """Appends what no release has recorded, so no promise is ever lost."""
    known = set(recorded(part))
    new = (pair for pair in surface.items() if pair not in known)
    lines = [f"{name}: {said}" if said else name for name, said in new]
    file = FOLDER / release / f"{part}.txt"
    file.parent.mkdir(exist_ok=True)
    earlier = file.read_text().splitlines() if file.exists() else [_HEADING]
    file.write_text("\n".join([*earlier, *lines, ""]))


def has_every_word(promised, found):
    """A word that ends in `!` is something that the caller must give, so none may be added."""
    old, new = set(promised.split()), set(found.split())
    demands = {word for word in new if word.endswith("!")}
    return demands <= old and {word.rstrip("!") for word in old} <= {w.rstrip("!") for w in new}


def broken(part, today, keeps=has_every_word, release="*"):
    """A line for each recorded name that `today` lacks or has changed."""
    return [
        f"{name} was `{promised}` and is `{today[name]}`" if name in today else f"{name} is gone"
        for name, promised in recorded(part, release)
        if name not in today or not keeps(promised, today[name])
    ]
