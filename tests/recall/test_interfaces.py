"""The command and the MCP tool give what the library does. tests/web has the HTTP route."""

import pytest
from anyio.from_thread import start_blocking_portal

from tests.mcp.hosts import Host, in_process
from tests.recall.reading import line, sections

pytestmark = pytest.mark.one_engine


def test_the_command_takes_words_short_ids_times_and_cursors(cli, week, monkeypatch):
    def recall(*arguments):
        return cli.json("recall", *week.space.options, *arguments)

    halden, owner = week.ids["Halden Robotics"], week.space.owner
    by_words = recall("everything", "about", "Halden")
    assert by_words["text"] == owner.recall("everything about Halden").text
    assert cli.text("recall", *week.space.options, "Halden") == by_words["text"] + "\n"
    assert recall("--about", halden[:16], "--max-tokens", 200)["entity_ids"][0] == halden
    assert "Nothing has changed" in recall("--since", by_words["cursor"])["text"]
    assert '"sent" -> "paid"' in recall("--since", week.yesterday.isoformat())["text"]
    assert recall("What changed since yesterday?") == recall("--since", "yesterday")
    assert recall("what should I know now?") == recall()
    assert recall("what happened to Halden?")["entity_ids"][0] == halden
    assert "--since" in cli.error("recall", "--since", "a while back")
    monkeypatch.setenv("NEOTOMA_TIME_ZONE", "Asia/Tokyo")
    assert " UTC+09:00. " in recall("Halden")["text"]


def test_the_tool_comes_first_and_its_short_ids_can_be_followed(shared_server, entity_type):
    with (
        start_blocking_portal() as portal,
        Host(portal, in_process, shared_server, "owner") as host,
    ):
        assert host.ask("list_tools").tools[0].name == "recall"
        entity_id = host.store(entity_type, {"name": entity_type, "colour": "red"}, key="a")
        [content] = host.ask("call_tool", "recall", {"text": entity_type}).content
        short_id = line(sections(content.text)["Best matches"], 'colour "red"').split()[0]
        assert len(short_id) == len(entity_type) + 9
        assert host.call("get", id=short_id)["id"] == entity_id
        [followed] = host.ask("call_tool", "recall", {"about": short_id}).content
        assert followed.text == content.text
        assert "max_tokens" in host.error("recall", max_tokens=5)


def test_history_lines_carry_titles(cli, client, shared_server, entity_type):
    ada, tom = (client.store(entity_type, {"name": n}, key=n[0]).entity_id for n in ("Ada", "Tom"))
    client.link(ada, "knows", tom)
    assert [each["title"] for each in cli.lines("history", tom)] == ["Tom", "Ada"]
    line([cli.text("changes", "--type", entity_type)], f"link  {ada}  Ada\n", f"to {tom}  Tom\n")
    with (
        start_blocking_portal() as portal,
        Host(portal, in_process, shared_server, "owner") as host,
    ):
        reply = host.call("history", id=tom)
    link = reply["items"][0]
    assert (reply["title"], link["title"], link["to_title"]) == ("Tom", "Ada", "Tom")
