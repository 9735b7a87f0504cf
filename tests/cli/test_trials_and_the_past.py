"""Dry runs show what would result, and links and schemas are read as they were."""

import neotoma
from neotoma_server.core.limits import MAX_PREVIEWED_SNAPSHOTS


def _shown(reply):
    return {
        s["entity_id"]: (s["fields"], s["deleted"], s["merged_ids"]) for s in reply["snapshots"]
    }


def test_a_dry_run_shows_what_the_write_then_does(cli, entity_type):
    ada = cli.store(entity_type, "name=Ada", "--key", "a")
    twin = cli.store(entity_type, "city=London", "--key", "b")
    stray = cli.json("store", entity_type, "pet=cat", "--key", "a")["results"][0]["observation_id"]

    for command, count in [
        (("merge", twin, ada), 1),
        (("unmerge", twin), 2),
        (("split", stray, "--key", "c"), 2),
        (("delete", ada, "--reason", "left"), 1),
        (("restore", ada), 1),
    ]:
        position = cli.json("info")["position"]
        trial, text = cli.json(*command, "--dry-run"), cli.text(*command, "--dry-run")
        assert cli.json("info")["position"] == position
        assert cli.json(*command)["snapshots"] == []
        real = [cli.json("get", entity_id) for entity_id in _shown(trial)]
        assert _shown(trial) == _shown({"snapshots": real})
        assert len(real) == count
        assert text.startswith("Would ")
        assert "Ada" in text


def test_a_dry_runs_snapshots_are_bounded_and_need_the_right_to_read(
    client, shared_server, entity_type
):
    many = [neotoma.facts(entity_type, {"n": n}, key=str(n)) for n in range(130)]
    trial = client.write(many, dry_run=True)
    assert [each.fields["n"] for each in trial.snapshots] == [*range(MAX_PREVIEWED_SNAPSHOTS)]
    assert trial.omitted_snapshots == 30

    for name in "abcd":
        large = client.store(entity_type, {name: "x" * 1_000_000}, key="large").entity_id
    trial = client.delete(large, dry_run=True)
    assert (trial.snapshots, trial.omitted_snapshots) == ([], 1)

    with shared_server.agent(f"blind-{entity_type}", f"write:{entity_type}") as blind:
        trial = blind.store(entity_type, {"n": 1}, key="large", dry_run=True)
    assert (trial.snapshots, trial.omitted_snapshots) == ([], 0)


def test_a_schema_that_is_only_tried_is_shown_and_then_forgotten(client, entity_type):
    patch = neotoma.schema_patch(entity_type, {"declared": "text"})
    trial = client.write([patch, neotoma.facts(entity_type, {"x": 1}, key="a")], dry_run=True)
    assert trial.snapshots[0].undeclared == ["x"]
    client.define_schema(entity_type, {"x": "integer"})
    assert list(client.schema(entity_type).fields) == ["x"]


def test_links_references_and_schemas_as_they_were(cli, client, entity_type):
    firm_type = f"{entity_type}_firm"
    client.define_schema(firm_type, {"name": "text"}, identity=[["name"]])
    firm = client.store(firm_type, {"name": "Acme"}, key="f").entity_id
    ada = client.store(entity_type, {"employer": "acme"}, key="a").entity_id
    undeclared = client.info().position
    client.define_schema(
        entity_type, {"employer": {"type": "reference", "reference_type": firm_type}}
    )
    then = client.link(firm, "owes", ada).position
    client.unlink(firm, "owes", ada)
    client.update(firm, {"name": "Apex"})
    client.update(ada, {"employer": "nobody"})
    client.define_schema(entity_type, {"age": "integer"})

    def links(*options):
        return {(e["from"], e["kind"], e["to"]) for e in cli.lines("links", *options)}

    both = {(ada, "employer", firm), (firm, "owes", ada)}
    assert links(ada, "--known-at", then) == links(firm, "--known-at", then) == both
    assert links(firm) == links(firm, "--known-at", undeclared) == set()
    assert len(cli.json("traverse", firm, "--known-at", then)["links"]) == 2
    assert "ENTITY_NOT_FOUND" in cli.error("links", firm, "--valid-at", "2001-01-01")

    assert list(cli.json("schema", "show", entity_type, "--known-at", then)["fields"]) == [
        "employer"
    ]
    assert "SCHEMA_NOT_FOUND" in cli.error("schema", "show", entity_type, "--known-at", undeclared)
    listed = {schema["type"] for schema in cli.lines("schema", "list", "--known-at", undeclared)}
    assert listed & {entity_type, firm_type} == {firm_type}
