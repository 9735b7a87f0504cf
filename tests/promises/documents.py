"""Describes JSON: the keys that replies had, and what a JSON Schema takes."""

import re
from collections import defaultdict

from tests.promises.tour import FIELDS

_MARKS = {bool: "?", int: "#", float: "#"}
_SHORT_OBSERVATION_ID = re.compile(r"[0-9a-f]{12,}")


def keys_of(replies):
    """From names and their documents, the keys at each path. `#` marks a number, `?` a boolean."""
    found = defaultdict(set)
    for name, documents in replies:
        for path, key in _keys("", documents):
            found[f"{name} {path}".strip()].add(key)
    return {name: " ".join(sorted(keys)) for name, keys in sorted(found.items())}


def _keys(path, document):
    if isinstance(document, list):
        for element in document:
            yield from _keys(f"{path}[]" if path else "", element)
    elif isinstance(document, dict):
        for key, value in document.items():
            is_data = key in FIELDS or _SHORT_OBSERVATION_ID.fullmatch(key)
            if not is_data:
                yield path, key + _MARKS.get(type(value), "")
            yield from _keys(f"{path}.{'*' if is_data else key}", value)


def arguments_of(schema, root, path=""):
    """Words for each property: `path.name:type`, `…=choice`, `…(default)`, and `…!` if required."""
    while "$ref" in schema:
        steps, schema = schema["$ref"].split("/")[1:], root
        for step in steps:
            schema = schema[step]
    types = schema.get("type", [])
    if path:
        yield from (f"{path}:{each}" for each in ([types] if isinstance(types, str) else types))
        yield from (f"{path}={choice}" for choice in schema.get("enum", ()))
        if schema.get("default"):
            yield f"{path}({schema['default']})"
    for option in schema.get("anyOf", ()):
        yield from arguments_of(option, root, path)
    if "items" in schema:
        yield from arguments_of(schema["items"], root, f"{path}[]")
    for name, inner in schema.get("properties", {}).items():
        place = f"{path}.{name}".removeprefix(".")
        words = list(arguments_of(inner, root, place))
        if name in schema.get("required", ()):
            yield f"{place}!"
        yield from words or [place]
