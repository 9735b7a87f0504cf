"""The examples of docs/frameworks.md, and what a missing extra says."""

import importlib
import re
import sys
import tomllib

import pytest

from tests.harness.docs import blocks
from tests.harness.programs import ROOT

ITEM = "langgraph_item"
ITEM_ID = rf"{ITEM}_[0-9a-f]{{32}}"


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("section", "printed"),
    [
        ("LangGraph", "['Hello, Ada', 'Hello again, Ada']\n"),
        ("OpenAI Agents SDK", "['user', 'assistant', 'user', 'assistant']\n"),
        ("Claude Agent SDK", "Plan the launch\n"),
    ],
)
def test_an_example(section, printed, owner, shared_server, monkeypatch, capsys):
    for name, value in shared_server.env.items():
        if name.startswith("NEOTOMA_"):
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("NEOTOMA_SPACE", owner.session.space)
    exec(blocks("docs/frameworks.md", "python", under=section)[0], {"__name__": __name__})
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize(
    ("module", "package"),
    [("langgraph",) * 2, ("openai_agents", "agents"), ("claude_agent_sdk",) * 2],
)
def test_a_missing_extra_names_the_install_command(module, package, monkeypatch):
    for name in list(sys.modules):
        if name.startswith((f"{package}.", f"neotoma.{module}", "neotoma._frameworks.checkpoints")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    extra = module.replace("_", "-")
    with pytest.raises(ImportError, match=rf"pip install 'neotoma\[{extra}\]'"):
        importlib.import_module(f"neotoma.{module}")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert extra in project["optional-dependencies"]


@pytest.mark.one_engine
def test_the_commands_that_find_and_erase_an_item(store, cli):
    store.put(("people",), "ada", {"kind": "pref"})
    assert "ada" in cli.text("list", "langgraph_item", "--where", "value.kind=pref")
    [entity_id] = set(re.findall(ITEM_ID, cli.text("lookup", "people/ada", "--type", ITEM)))
    store.delete(("people",), "ada")
    assert entity_id in cli.text("list", ITEM, "--include-deleted", "--where", "key=ada")
    assert "pref" in cli.text("history", entity_id)
    cli.text("erase", entity_id, "--with-sources", "--yes")
    assert "pref" not in cli.text("history", entity_id)
    store.put(("people",), "ada", {"kind": "new"})
    assert store.get(("people",), "ada").value == {"kind": "new"}
