"""Recall's text, as a test reads it."""


def sections(text):
    """Each heading's lines. `splitlines` parts them at anything that a reader might."""
    found, lines = {}, []
    for each in text.splitlines():
        if each.startswith("# "):
            lines = found[each[2:]] = []
        else:
            lines.append(each)
    return found


def line(lines, *parts):
    """The one that has all of the parts."""
    found = [each for each in lines if all(part in each for part in parts)]
    assert len(found) == 1, "\n".join([f"{len(found)} lines have {parts}:", *lines])
    return found[0]
