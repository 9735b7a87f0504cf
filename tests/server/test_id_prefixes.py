"""CompleteId finds what starts so, of what the caller may read."""

from itertools import count

import pytest

from neotoma import NeotomaError
from neotoma._client.prefixes import full_id
from neotoma_server.core.identity import entity_id_by_key


def twins(client, entity_type):
    """Stores two entities whose IDs share four digits. Gives that prefix, and the IDs."""
    seen = {}
    for key in map(str, count()):
        prefix = entity_id_by_key(entity_type, key)[:-28]
        if seen.setdefault(prefix, key) != key:
            break
    stored = (client.store(entity_type, {"n": 1}, key=each) for each in (seen[prefix], key))
    return prefix, sorted(each.entity_id for each in stored)


def completed(client, prefix, kind="entity"):
    try:
        return client._run(full_id(client.session, prefix, kind))
    except NeotomaError as error:
        return error.reason


def test_a_prefix_must_be_unique(client, entity_type):
    prefix, (first, second) = twins(client, entity_type)
    assert completed(client, prefix) == "AMBIGUOUS_ID"
    client.delete(first)
    for whole in (first, second):
        assert completed(client, whole[:-1]) == completed(client, whole[-32:]) == whole


def test_the_name_of_another_type_is_no_match(client, entity_type):
    client.store(f"{entity_type}_abcd", {"n": 1}, key="a")
    assert completed(client, f"{entity_type}_abcd") == "ENTITY_NOT_FOUND"


def test_what_may_not_be_read_is_not_there(shared_server, client, entity_type):
    source_id = client.upload_source(entity_type.encode(), name="notes").source_id
    [stored] = client.store(entity_type, {"n": 1}, key="a", source_id=source_id).results
    ids = {"entity": stored.entity_id, "observation": stored.observation_id, "source": source_id}
    with (
        shared_server.agent(f"in-{entity_type}", f"read:{entity_type}") as reader,
        shared_server.agent(f"out-{entity_type}", "read:task") as outsider,
    ):
        for kind, whole in ids.items():
            for prefix in (whole[:-20], whole[:-21], whole.rpartition("_")[2][:12]):
                assert completed(client, prefix, kind) == completed(reader, prefix, kind) == whole
                assert completed(outsider, prefix, kind) == f"{kind.upper()}_NOT_FOUND"


@pytest.mark.parametrize("text", ["task_" + "0" * 32, "task_abc", "Ann", "#0", ""])
def test_what_is_no_prefix_costs_no_call(text):
    with pytest.raises(StopIteration) as ended:
        next(full_id(None, text))
    assert ended.value.value == text
