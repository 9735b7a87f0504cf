"""Storing texts, and seeing which are found."""

from neotoma import facts


def store_texts(client, entity_type="memo", /, **texts):
    """Returns the IDs, by key."""
    written = client.write([facts(entity_type, {"text": t}, key=key) for key, t in texts.items()])
    return {key: result.entity_id for key, result in zip(texts, written.results, strict=True)}


def searched(client, text, *types, **options):
    """The wait only ends a hang."""
    found = client.search(text, types, wait_seconds=60, **options)
    assert found.is_current
    return found


def keys_found(client, text, *types, **options):
    return [client.get(hit.entity_id).keys[0] for hit in searched(client, text, *types, **options)]
