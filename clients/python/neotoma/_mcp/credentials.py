"""Takes out of a conversation's text whatever looks like a credential.

detect-secrets knows the services' own formats. Only its patterns are used, never its checks, which
would send a secret to its service. It is made for source code, where a secret stands in quotes, so
the ways of prose and of a shell are added here. It errs towards leaving out, so the whole hash of
a commit goes too.
"""

import re
from collections.abc import Iterator

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.plugins.base import RegexBasedDetector
from detect_secrets.plugins.basic_auth import BasicAuthDetector
from detect_secrets.plugins.high_entropy_strings import Base64HighEntropyString
from detect_secrets.plugins.ip_public import IPPublicDetector

LEFT_OUT = "[credential left out]"

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase|code)|pwd|secret|token|credentials?|_key|_pass"
    r"|(?:api|access|private|secret)[ -]?key)"
)
_VALUE = r"""("[^"\n]{1,200}"|'[^'\n]{1,200}'|\S+)"""
_OWN_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"(-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{0,40}-----|\Z))",
        rf"""{_SECRET_WORD}["']?[ \t]{{0,3}}(?:=>|:=|[:=])[ \t]{{0,3}}{_VALUE}""",
        rf"--{_SECRET_WORD} (\S+)",
        rf"pass(?:word|phrase|code)(?: \S{{1,40}}){{0,4}}? (?:is|was|to):? {_VALUE}",
        rf"(?:{_SECRET_WORD}(?: is)?|bearer|basic) ((?=\S{{0,100}}\d)\S{{6,}})",
        r"://[^\s:/@]{0,100}:([^\s/]{1,200})@",
        r"(?<![0-9a-f])([0-9a-f]{32,})",
    )
]
# An address is no secret, and of a URL only the password is.
_PASSED_OVER = (IPPublicDetector, BasicAuthDetector)
_WORD = re.compile(r"[^\s\"'`<>()\[\]{},;]+")
_LONG_RUN = re.compile(r"[A-Za-z0-9+/_-]{20,}")
# Some of the patterns take time that grows with the square of a line's length.
_PIECE = re.compile(r"[^\n]{1,400}(?:\s|\Z)|[^\n]{1,400}")
_LEAST_BITS_A_CHARACTER = 4.0


def without_credentials(text: str) -> str:
    kept: list[str] = []
    end = 0
    for start, stop in sorted(_spans(text)):
        if start > end or not kept:
            kept += [text[end:start], LEFT_OUT]
        end = max(end, stop)
    return "".join(kept) + text[end:]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _OWN_PATTERNS:
        yield from (found.span(1) for found in pattern.finditer(text))
    for start, stop in _known_formats(text):
        # A pattern may match only as much as identifies a secret. The rest of its word goes too.
        rest = _WORD.match(text, stop - 1)
        yield start, rest.end() if rest else stop
    entropy_of = Base64HighEntropyString().calculate_shannon_entropy
    for found in _LONG_RUN.finditer(text):
        run = found[0]
        is_mixed = all(re.search(kind, run) for kind in ("[a-z]", "[A-Z]", r"\d"))
        # Paths and names have long stretches of lower case, which a random text lacks.
        is_wordy = 2 * sum(map(len, re.findall("[a-z]{4,}", run))) > len(run)
        if is_mixed and not is_wordy and entropy_of(run) >= _LEAST_BITS_A_CHARACTER:
            yield found.span()


def _known_formats(text: str) -> Iterator[tuple[int, int]]:
    detectors: list[type] = list(get_mapping_from_secret_type_to_class().values())
    patterns = [
        pattern
        for detector in detectors
        if issubclass(detector, RegexBasedDetector) and detector not in _PASSED_OVER
        for pattern in detector().denylist
    ]
    for piece in _PIECE.finditer(text):
        for pattern in patterns:
            yield from (found.span() for found in pattern.finditer(text, *piece.span()))
