"""The tools that write."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from neotoma import AsyncClient, Draft, WriteResult, facts
from neotoma import link as link_draft
from neotoma._client.field_settings import Settings
from neotoma._client.prefixes import full_id, with_full_references
from neotoma._client.removals import as_held
from neotoma._client.values import ENTITY_ID, checked_entity_id, entity_type_of
from neotoma._documents.briefs import (
    PAGE_BYTES,
    cut,
    is_cut,
    is_one_page,
    leading,
    outcome,
    present,
    size_of,
    summary,
)
from neotoma._documents.fields import json_literals, model_fields, patch_fields, refusal
from neotoma._documents.results import Document
from neotoma._documents.values import observed_time
from neotoma._mcp.tools import Arguments, renamed
from neotoma._protocol.errors import Fault, NeotomaError, excerpt, invalid

MAX_ENTITIES = 50
_INDEX = re.compile(r"#([0-9]{1,3})")
_WAS_CUT = (
    "It was shown cut, so storing it would lose the rest. To read it whole, `get` this field "
    "alone, follow each `next`, and join the parts."
)

Source = Annotated[str | None, Field(description="Where you learned it")]
BasedOn = Annotated[Sequence[str], Field(description="Observations you relied on")]


class Link(Arguments):
    kind: str
    to: str


class Entity(Arguments):
    type: str | None = None
    fields: dict[str, Any] = Field(default_factory=dict)
    key: str | None = None
    id: str | None = None
    new: bool = False
    links: Sequence[Link] = ()


async def store(
    client: AsyncClient,
    entities: Annotated[list[Entity], Field(min_length=1, max_length=MAX_ENTITIES)],
    source: Source = None,
    based_on: BasedOn = (),
    observed_at: Annotated[str | None, Field(description="When it was true, if not now")] = None,
    idempotency_key: Annotated[str | None, Field(description="Makes a retry safe")] = None,
) -> Document:
    """Record facts, all or none. Give each entity its id, or a type with one of: identifying
    fields (a contact's email or name), a stable key of your choice, or new: true. The same
    identity lands on the same entity. Omitted fields stay; null clears. A link's `to` is an id,
    or "#0" for this call's first entity."""
    shared: Document = {
        "observed_at": observed_time(observed_at, "observed_at"),
        "based_on": based_on,
    }
    for entity in entities:
        for each in entity.links:
            each.to = await _full_id(client, each.to)
        entity.id = entity.id and await _full_id(client, entity.id)
    schemas: dict[str, Mapping[str, Settings]] = {}
    subjects: list[Draft | str] = []
    faults: list[Fault] = []
    for index, entity in enumerate(entities):
        try:
            entity_type = _type_of(entity)
            if entity.id and entity.links and not entity.fields:
                subjects.append(entity.id)
                continue
            if entity_type not in schemas:
                schemas[entity_type] = await client.field_settings(entity_type)
            values = await _values(client, entity.fields, schemas[entity_type])
            naming: Document = {"key": entity.key, "entity_id": entity.id, "new": entity.new}
            subjects.append(facts(entity_type, values, source=source, **naming, **shared))
        except NeotomaError as error:
            faults += _faults_under(f"entities[{index}]", error)
    if faults:
        raise refusal(faults)

    drafts = {f"entities[{n}]": each for n, each in enumerate(subjects) if isinstance(each, Draft)}
    for index, entity in enumerate(entities):
        for number, link in enumerate(entity.links):
            path = f"entities[{index}].links[{number}]"
            target = _target(link.to, subjects, f"{path}.to")
            drafts[path] = link_draft(subjects[index], link.kind, target, **shared)
    try:
        written = await client.write(drafts.values(), idempotency_key=idempotency_key)
    except NeotomaError as error:
        raise renamed(error, list(drafts)) from None

    results = dict(zip(drafts, written.results, strict=True))
    room_bytes = PAGE_BYTES // len(entities)
    outcomes = [
        {"id": each} if isinstance(each, str) else outcome(results[f"entities[{n}]"], room_bytes)
        for n, each in enumerate(subjects)
    ]
    outranked = [path for path, result in results.items() if result.outranked_by]
    return {
        "entities": outcomes,
        **present(links_outranked=cut(outranked), replayed=written.replayed),
    }


async def update(
    client: AsyncClient,
    id: str,
    fields: dict[str, Any] | None = None,
    remove: Annotated[
        dict[str, Any] | None, Field(description='Elements of sets, as {"tags":["old"]}')
    ] = None,
    source: Source = None,
    based_on: BasedOn = (),
    expected_version: Annotated[int | None, Field(description="Refuse if it changed")] = None,
) -> Document:
    """Change fields because things changed. Replaces the current claims, settling conflicts."""
    if not fields and not remove:
        raise invalid("fields", "Give the fields to set, or elements to remove.")
    await _refuse_pages(client, id, fields or {})
    declared = await _declared_for(client, id)
    meant = await _converted(client, remove or {}, declared, "remove")
    spelt = json_literals(remove or {}, declared)
    written = await client.update(
        id,
        await _values(client, fields or {}, declared),
        remove=await client._run(as_held(client.session, id, spelt, meant)),
        source=source,
        based_on=based_on,
        expected_version=expected_version,
    )
    return outcome(written.results[0])


async def correct(
    client: AsyncClient,
    id: str,
    fields: dict[str, Any],
    reason: str | None = None,
    based_on: BasedOn = (),
) -> Document:
    """Fix values that were wrong. A correction outranks later facts until it is corrected or
    retracted."""
    await _refuse_pages(client, id, fields)
    values = await _values(client, fields, await _declared_for(client, id))
    return outcome((await client.correct(id, values, reason=reason, based_on=based_on)).results[0])


async def retract(
    client: AsyncClient,
    observation_id: str | None = None,
    id: str | None = None,
    link: Link | None = None,
    reason: str | None = None,
    undo: bool = False,
    dry_run: bool = False,
) -> Document:
    """Withdraw an observation (observation_id), a link (id and link) or a whole entity (id
    alone). History keeps it, and undo brings it back."""
    if dry_run and (observation_id or link):
        raise invalid("dry_run", "It is only for a whole entity. Give id alone.")
    if observation_id and not (id or link):
        withdraw = client.reinstate if undo else client.retract
        written = await withdraw(observation_id, reason=reason)
    elif id and link and not observation_id:
        unlink = client.link if undo else client.unlink
        written = await unlink(id, link.kind, await _full_id(client, link.to), reason=reason)
    elif id and not observation_id:
        written = await (client.restore if undo else client.delete)(
            id, reason=reason, dry_run=dry_run
        )
    else:
        raise invalid("", "Give observation_id alone, or id and link, or id alone.")
    return _decided(written, dry_run)


async def merge(
    client: AsyncClient,
    id: str,
    into: str | None = None,
    reason: str | None = None,
    undo: bool = False,
    dry_run: bool = False,
) -> Document:
    """Merge a duplicate into the entity that is the same thing. Both ids then read as that one."""
    if undo:
        return _decided(await client.unmerge(id, reason=reason, dry_run=dry_run), dry_run)
    if into is None:
        raise invalid("into", "Give the ID of the entity that survives.")
    return _decided(await client.merge(id, into, reason=reason, dry_run=dry_run), dry_run)


async def split(
    client: AsyncClient, observation_ids: Sequence[str], id: str | None = None
) -> Document:
    """Move observations that are about something else to a new entity, or to the one with id."""
    written = await client.split(observation_ids, entity_id=id, new=id is None)
    retractions = written.results[len(written.results) // 2 :]
    return outcome(written.results[0]) | present(
        left=[outcome(each) for each in retractions if each.warnings][:1]
    )


async def define_schema(
    client: AsyncClient,
    type: str,
    fields: dict[str, Any] | None = None,
    identity: Annotated[
        Sequence[list[str]], Field(description='Fields that identify one, as [["isbn"]]')
    ] = (),
    description: str | None = None,
) -> Document:
    """Declare or extend a type. Each field is a type (text, boolean, integer, decimal, number,
    date, timestamp, reference, list, map) or settings, as
    {"type":"text","allowed":["a"],"required":true,"strategy":"evolving"}."""
    patch = patch_fields(fields or {}, (), (), (), await client.field_settings(type))
    written = await client.define_schema(type, patch, identity=identity, description=description)
    later_id = written.results[0].outranked_by
    return {"type": type, "version": written.position, **present(outranked_by=later_id)}


async def _refuse_pages(client: AsyncClient, entity_id: str, given: Mapping[str, Any]) -> None:
    """A page of a field that was asked for alone bears no mark, since readers join those."""
    for name, value in given.items():
        may_be_page = isinstance(value, str) and size_of(value) > PAGE_BYTES // 2
        if may_be_page and is_one_page(
            client.session, await client.get(entity_id, fields=[name]), value
        ):
            raise invalid(f"fields.{name}", _WAS_CUT, "CUT_VALUE")


async def _values(
    client: AsyncClient, given: Mapping[str, Any], declared: Mapping[str, Settings]
) -> dict[str, Any]:
    if names := [name for name, value in given.items() if is_cut(value)]:
        raise refusal([Fault(f"fields.{name}", _WAS_CUT, "CUT_VALUE") for name in names])
    for name, value in given.items():
        if declared.get(name, {}).get("type") == "reference" and _INDEX.fullmatch(str(value)):
            description = f"Only a link takes {value}. Give the other entity's key, name or id."
            raise invalid(f"fields.{name}", description, "INVALID_VALUE")
    return await _converted(client, given, declared, "fields")


async def _converted(
    client: AsyncClient, given: Mapping[str, Any], declared: Mapping[str, Settings], path: str
) -> dict[str, Any]:
    values = model_fields(given, declared, path)
    return await client._run(with_full_references(client.session, values, declared))


async def _full_id(client: AsyncClient, prefix: str) -> str:
    """For an ID within an argument. Those that are arguments have been completed already."""
    return await client._run(full_id(client.session, prefix))


def _decided(written: WriteResult, dry_run: bool) -> Document:
    if dry_run:
        return {"stored": False, "would_be": leading(map(summary, written.snapshots))}
    return outcome(written.results[0])


def _type_of(entity: Entity) -> str:
    if entity.id is not None:
        implied = entity_type_of(checked_entity_id(entity.id, "id"))
        return entity.type or implied
    if not entity.type:
        raise invalid("type", "Give the entity's type, such as contact or task, or its id.")
    return entity.type


def _target(name: str, subjects: Sequence[Draft | str], path: str) -> Draft | str:
    if ENTITY_ID.fullmatch(name):
        return name
    if (index := _INDEX.fullmatch(name)) and int(index[1]) < len(subjects):
        return subjects[int(index[1])]
    raise invalid(
        path, f'{excerpt(name)} is not an entity\'s ID, or "#0" to "#{len(subjects) - 1}".'
    )


def _faults_under(path: str, error: NeotomaError) -> list[Fault]:
    if error.code != "INVALID_ARGUMENT":
        raise error
    return [
        Fault(f"{path}.{fault.field}".removesuffix("."), fault.description, fault.reason)
        for fault in error.faults or [Fault("", error.message, error.reason)]
    ]


async def _declared_for(client: AsyncClient, entity_id: str) -> Mapping[str, Settings]:
    return await client.field_settings(entity_type_of(checked_entity_id(entity_id, "id")))
