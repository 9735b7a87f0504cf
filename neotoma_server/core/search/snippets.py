"""Chooses the part of an entity that best shows why it matched."""

from collections.abc import Mapping

from neotoma_server.core.search.documents import KEYS, Document, passages_of
from neotoma_server.core.search.words import folded, terms_of

_SNIPPET_CHARACTERS = 200


def snippet_of(document: Document, weights: Mapping[str, float]) -> tuple[str, str]:
    """A field, and its passage with the weightiest terms. Failing that, the longest's start."""
    if not document:
        return KEYS, ""
    # Looking for how each term begins spares analysing most of a long text.
    beginnings = [term[:-1] if len(term) > 2 else term for term in weights]
    best_weight, most = 0.0, sum(weights.values())
    fields = sorted(document, key=lambda field: (field == KEYS, -len(document[field])))
    best = fields[0], next(passages_of(document[fields[0]], _SNIPPET_CHARACTERS))
    for field in fields:
        for start, end in passages_of(document[field], _SNIPPET_CHARACTERS):
            passage = folded(document[field][start:end])
            if any(beginning in passage for beginning in beginnings):
                terms = set(terms_of(passage))
                weight = sum(weight for term, weight in weights.items() if term in terms)
                if weight > best_weight:
                    best_weight, best = weight, (field, (start, end))
            if best_weight == most:
                break
    field, (start, end) = best
    words = " ".join(document[field][start:end].split())
    return field, "…" * (start > 0) + words + "…" * (end < len(document[field]))
