"""What every tool says of itself, which hosts go by when they decide whether to ask first."""

import pytest

pytestmark = pytest.mark.one_engine


def test_every_tool_is_harmless_and_only_those_that_read_say_so(new_host, host, entity_type):
    entity = host.store(entity_type, {"name": "Ada"}, key="ada")
    by_name = {"id": entity, "type": entity_type, "field": "name", "seconds": 0.01}
    by_kind = {"string": entity, "object": {"name": "text"}, "integer": 1, "number": 1}
    by_kind["array"] = [{"type": entity_type, "new": True, "fields": {"name": "Bo"}}]
    reader = new_host("read:*")
    for tool in host.ask("list_tools").tools:
        hints, schema = tool.annotations, tool.input_schema
        assert hints.open_world_hint is False, tool.name
        assert hints.read_only_hint or hints.destructive_hint is False, tool.name

        arguments = {
            name: by_name.get(name) or by_kind[described["type"]]
            for name, described in schema.get("properties", {}).items()
            if name in schema.get("required", ()) or name in ("id", "seconds")
        }
        result = reader.ask("call_tool", tool.name, arguments)
        if hints.read_only_hint:
            assert "this key's grants" not in result.content[0].text, tool.name
        else:
            assert result.is_error, tool.name
