"""A struct that is stored as an array is read back by position, so its order is a stored format."""

import pkgutil
from importlib import import_module

import msgspec

import neotoma_server

# Fields are only ever added at the end, with a default. A number is the struct's tag.
STORED = {
    "Claim": "stamp value",
    "Element": "1 stamp value",
    "EntityState": (
        "fields exists conflict_count keys aliases merged_ids latest_deletion is_deleted "
        "awaited awaited_retracted idle_removals submitted_ids sending awaits_outsiders"
    ),
    "MapField": "3 whole mentioned_by conflict_count parts",
    "Page": "terms ends steps counts",
    "Register": "0 claims superseded leader latest_correction in_conflict",
    "Sending": "accepted_at_us write_id index observation_id writer",
    "SetField": "2 whole mentioned_by parts",
    "Stamp": ("order observation_id writer source priority is_correction is_update provenance"),
    "Supersession": "field part order",
}


def layouts():
    """Of every such struct in the server, wherever it is defined."""
    found = set()
    for module in pkgutil.walk_packages(neotoma_server.__path__, "neotoma_server."):
        if ".migrations" not in module.name and not module.name.endswith("__main__"):
            found |= set(filter(is_stored_by_position, vars(import_module(module.name)).values()))
    return sorted((struct.__name__, layout(struct)) for struct in found)


def is_stored_by_position(thing):
    is_struct = isinstance(thing, type(msgspec.Struct)) and thing is not msgspec.Struct
    return is_struct and thing.__struct_config__.array_like


def layout(struct):
    tag = struct.__struct_config__.tag
    return " ".join([*([] if tag is None else [str(tag)]), *struct.__struct_fields__])


def test_structs_that_are_stored_by_position_keep_their_order():
    assert layouts() == sorted(STORED.items())
