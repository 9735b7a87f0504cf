"""Which encoding a user's text file is in.

chardet decides, among the encodings that can be told apart. One code page cannot be told from
another in a short file, so all pass for Windows-1252, and users name the others.
"""

from pathlib import Path

_CANDIDATES = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
)


def encoding_of(content: bytes) -> str:
    """The name of a codec. For what is no text at all, decoding will fail and say where."""
    from chardet import detect  # Slow to load.

    found = detect(
        content,
        include_encodings=_CANDIDATES,
        max_bytes=len(content) + 1,
        compat_names=False,
        no_match_encoding=None,
    )
    return found["encoding"] or "utf-8"


def read_text(path: Path) -> str:
    """For a small file. Raises ValueError with a sentence for the user."""
    content = path.read_bytes()
    try:
        return content.decode(encoding_of(content))
    except UnicodeError:
        raise ValueError("Its encoding is not known. Save it as UTF-8.") from None
