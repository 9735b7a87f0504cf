"""Works out a text file's encoding, or asks for it."""

import codecs
import re
from collections.abc import Iterator
from typing import IO

from neotoma._importers.table import bad_file
from neotoma.errors import excerpt

CHUNK_BYTES = 1 << 20

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16's, which it starts with.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF-")
# What other encodings look like when read as Windows-1252, and Western text does not.
_MISREAD = re.compile(
    r"[À-ÿ]{4}"  # Cyrillic, Greek, Chinese
    r"|[ÂÃâ][\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘“•–—˜™š›œžŸ]"  # UTF-8 in part of the file
    r"|[A-Za-z][ƒ†‡ˆ‰˜‚„¡-¬¯±³¸¹¼-¿][a-zà-ÿ]"  # Central European, DOS
    r"|[a-z][ŠŒŽŸÀ-ÖØ-Þ](?![A-Za-zà-ÿ]{3})|[A-Za-z]Ÿ[a-z]"  # Mac Roman
)


def choose_encoding(file: IO[bytes], chosen: str | None) -> tuple[str, list[str]]:
    """An encoding in which the whole file can be read, and a note if that is a guess."""
    file.seek(0)
    start = file.read(4096)
    if start.startswith(_NOT_TEXT):
        raise bad_file("This is an old or locked workbook, a PDF or an archive. Save it as CSV.")
    if declared := chosen or evident_encoding(start):
        return _checked(file, declared), []
    if _first_bad_line(file, "utf-8") is None:
        return "utf-8", []
    if _first_bad_line(file, "cp1252") is None and not any(
        _MISREAD.search(chunk.decode("cp1252")) for chunk in _chunks(file)
    ):
        return "windows-1252", ["Read as Windows-1252. --encoding chooses another."]
    raise bad_file(
        f"Line {_first_bad_line(file, 'utf-8')} is not UTF-8, and the file does not look like"
        f" Windows-1252. Name its encoding with --encoding; it may be {_guess(file)}."
    )


def evident_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    even_zeros, odd_zeros = start[0::2].count(0), start[1::2].count(0)
    if max(even_zeros, odd_zeros) * 8 > len(start):
        return "utf-16-le" if odd_zeros > even_zeros else "utf-16-be"
    return None


def _checked(file: IO[bytes], encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise bad_file(f"{excerpt(encoding)} is not a text encoding.") from None
    if line := _first_bad_line(file, encoding):
        raise bad_file(f"Line {line} is not {encoding}. Name the encoding with --encoding.")
    return encoding


def _first_bad_line(file: IO[bytes], encoding: str) -> int | None:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for chunk in _chunks(file):
            line += decoder.decode(chunk).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None


def _guess(file: IO[bytes]) -> str:
    import charset_normalizer  # Slow to load, and too unsure of short files to decide alone.

    best = charset_normalizer.from_bytes(next(_chunks(file))).best()
    return best.encoding if best else "cp1252"


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(CHUNK_BYTES):
        yield chunk
