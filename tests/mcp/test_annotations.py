"""What every tool says of itself, which hosts go by when they decide whether to ask first."""

import pytest

pytestmark = pytest.mark.one_engine


def test_every_tool_is_harmless_and_only_those_that_read_say_so(new_host, host, entity_type):
    """Each is called with a key that may only read, and with arguments made from its schema."""
    ada, bo = (host.store(entity_type, {"name": name}, key=name) for name in ("Ada", "Bo"))
    observation = host.call("why", id=ada, field="name")["winner"]
    required = {"type": entity_type, "field": "name", "observation_ids": [observation]}
    required["entities"] = [{"type": entity_type, "new": True, "fields": {"name": "Cy"}}]
    by_kind = {"string": ada, "object": {"name": "text"}, "array": [ada], "integer": 1}
    # For the tools that need more than they require.
    optional = {
        "update": {"fields": {"name": "Ida"}},
        "retract": {"id": ada},
        "merge": {"into": bo},
        "send": {"to": [host.name]},
        "wait": {"seconds": 0.01},
    }
    reader = new_host("read:*")
    for tool in host.ask("list_tools").tools:
        hints, schema = tool.annotations, tool.input_schema
        assert hints.open_world_hint is False, tool.name
        assert hints.read_only_hint or hints.destructive_hint is False, tool.name

        arguments = {
            name: required.get(name) or by_kind[schema["properties"][name]["type"]]
            for name in schema.get("required", ())
        }
        result = reader.ask("call_tool", tool.name, arguments | optional.get(tool.name, {}))
        said = result.content[0].text
        assert ("NOT_GRANTED" in said) != bool(hints.read_only_hint), (tool.name, said)
