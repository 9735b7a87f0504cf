"""Which encoding a user's text file is in.

charset-normalizer decides, and its arguments make it predictable. Left to judge how plausible each
reading is, it takes some short files of UTF-8 or Windows-1252 for Chinese in UTF-16, and some UTF-8
with symbols for Windows-1252. So it is given one byte to judge, and no threshold. What counts is
then a byte-order mark, and whether the whole file decodes.

Other code pages pass for Windows-1252, and UTF-16 without a mark is no candidate. Users name those.
"""

import math
from pathlib import Path


def encoding_of(content: bytes) -> str | None:
    """The name of a codec, which may leave a byte-order mark at the start of the text."""
    from charset_normalizer import from_bytes  # Slow to load.

    match = from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,  # A cell that says "charset=…" declares nothing.
    ).best()
    return match.encoding if match else None


def read_text(path: Path) -> str:
    """For a small file. Raises ValueError with a sentence for the user."""
    content = path.read_bytes()
    if (encoding := encoding_of(content)) is None:
        raise ValueError("Its encoding is not known. Save it as UTF-8.")
    return content.decode(encoding).removeprefix("\ufeff")
