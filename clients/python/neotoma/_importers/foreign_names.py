"""Other systems' names for types and links, in the shapes that Neotoma takes."""

import re
import unicodedata
from hashlib import sha256

_TYPE = re.compile(r"[a-z][a-z0-9_]{0,63}")
_LINK_KIND = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,63}")
# Here these are agents' mail, with rules of their own.
_RESERVED_TYPES = ("message", "participant")


def type_name(name: str) -> str:
    fitted = name if _TYPE.fullmatch(name) else _fitted(name, "type")
    return f"imported_{fitted}" if fitted in _RESERVED_TYPES else fitted


def link_kind(name: str) -> str:
    return name if _LINK_KIND.fullmatch(name) else _fitted(name, "link")


def _fitted(name: str, prefix: str) -> str:
    """Where more than case, accents and spacing would be lost, a hash keeps names apart."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    spelled = re.sub(r"[\s/-]+", "_", re.sub("[\u0300-\u036f]", "", letters).strip())
    if _TYPE.fullmatch(spelled):
        return spelled
    words = "_".join(re.findall("[a-z0-9]+", spelled))[:48]
    digest = sha256(spelled.encode(errors="replace")).hexdigest()[:8]
    return "_".join(filter(None, ("" if words[:1].isalpha() else prefix, words, digest)))
