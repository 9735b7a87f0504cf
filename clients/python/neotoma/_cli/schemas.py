"""The schemas of entity types."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neotoma._documents.fields import patch_fields, read_patch
from neotoma._documents.results import shown, write_document
from neotoma._documents.values import position_or_time
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import DryRun, EntityType, KnownAt
from neotoma._terminal.output import print_table, say
from neotoma._terminal.sections import Commands, Group, Section


def define(
    invocation: Invocation,
    entity_type: EntityType,
    field: Annotated[
        list[str] | None, typer.Option(metavar="NAME[:TYPE]", help="Declare a field.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME.SETTING=TEXT", help="Such as tags.strategy=union."),
    ] = None,
    required: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Require a field.")
    ] = None,
    indexed: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Index a field, for filters and sorts.")
    ] = None,
    identity: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Fields that identify an entity.")
    ] = None,
    retire_identity: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Stop using an identity rule.")
    ] = None,
    strict: Annotated[bool | None, typer.Option(help="Refuse undeclared fields.")] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
    sequence: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=NAME",
            help="The field for a sequence's group, order, text or speaker; or none, to lift it.",
        ),
    ] = None,
    bookkeeping: Annotated[
        bool | None, typer.Option(help="Keep the type out of search and recall.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="JSON, as `schema show --json` prints it.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Define a type's schema, or patch it. What is not mentioned stays as it was."""

    patch: dict[str, Any] = read_patch(file) if file else {}
    declared = invocation.client.field_settings(entity_type)
    settings = [*(settings or ()), *(f"{name}.indexed=true" for name in indexed or ())]
    # A file's "false" is sent only where it changes something, since the setting needs format 2.
    if bookkeeping is None and "bookkeeping" in patch:
        marked = {each.type for each in invocation.client.schemas() if each.bookkeeping}
        bookkeeping = patch["bookkeeping"] or (False if entity_type in marked else None)
    result = invocation.client.define_schema(
        entity_type,
        patch_fields(patch.get("fields", {}), field or (), required or (), settings, declared),
        identity=[*patch.get("identity", ()), *_rules(identity)],
        retire_identity=[*patch.get("retire_identity", ()), *_rules(retire_identity)],
        strict=patch.get("strict") if strict is None else strict,
        description=patch.get("description") if description is None else description,
        sequence=_sequence(sequence) if sequence else patch.get("sequence"),
        bookkeeping=bookkeeping,
        dry_run=dry_run,
    )
    if invocation.as_json:
        invocation.print_json(write_document(result))
    elif later_id := result.results[0].outranked_by:
        say(f"The patch does not take full effect: the patch {later_id} is later, and outranks it.")
    elif dry_run:
        say(f"The patch to {entity_type} would be accepted.")
    else:
        say(f"The schema of {entity_type} is now at version {result.position}.")


def show(invocation: Invocation, entity_type: EntityType, known_at: KnownAt = None) -> None:
    """Show a type's fields and identity rules."""
    schema = invocation.client.schema(
        entity_type, known_at=position_or_time(known_at, "--known-at")
    )
    if invocation.as_json:
        invocation.print_json(schema)
        return
    traits = ", built in" * schema.built_in + ", strict" * schema.strict
    traits += ", bookkeeping" * schema.bookkeeping
    say(f"{schema.type}, version {schema.version}{traits}")
    if schema.description:
        say(schema.description)
    say(f"Identified by: {_identity(schema.identity)}")
    if schema.sequence:
        say(f"Sequence: {'  '.join(f'{role}={shown(n)}' for role, n in schema.sequence.items())}")
    rows = []
    for name, settings in schema.fields.items():
        others = [f"{key}={shown(value)}" for key, value in settings.items() if key != "type"]
        rows.append((name, settings.get("type", "any"), "  ".join(others)))
    print_table(("Field", "Type", "Settings"), rows)


def list_schemas(invocation: Invocation, known_at: KnownAt = None) -> None:
    """List the schemas, built-in ones included."""
    schemas = invocation.client.schemas(known_at=position_or_time(known_at, "--known-at"))
    if invocation.as_json:
        invocation.print_lines(schemas)
        return
    print_table(
        ("Type", "Fields", "Identified by", "Description"),
        ((s.type, str(len(s.fields)), _identity(s.identity), s.description) for s in schemas),
    )


def _rules(options: list[str] | None) -> list[list[str]]:
    return [[name.strip() for name in option.split(",")] for option in options or ()]


def _sequence(options: list[str]) -> dict[str, str | bool]:
    pairs = (option.partition("=") for option in options if option != "none")
    return {role: name if equals else True for role, equals, name in pairs}


def _identity(rules: list[list[str]]) -> str:
    return ", ".join([*(" + ".join(rule) for rule in rules), "key"])


COMMANDS: Commands = {
    Section.SCHEMAS: {
        "schema": Group(
            "Define and read the schemas of entity types.",
            {"define": define, "patch": define, "show": show, "list": list_schemas},
        )
    },
}
