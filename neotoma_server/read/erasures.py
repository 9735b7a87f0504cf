"""Says what an erasure would destroy, and where else the same things may be written down."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from neotoma.v1 import erasure_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import ACTION_ERASE, ACTION_READ
from neotoma.v1.observation_pb2 import (
    OBSERVATION_KIND_LINK,
    OBSERVATION_KIND_MERGE,
    OBSERVATION_KIND_UNLINK,
)
from neotoma.v1.source_service_pb2 import Source
from neotoma_server.core.conversations import CONVERSATION, MESSAGE
from neotoma_server.core.errors import Refusal
from neotoma_server.core.fields import whole_value
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.core.kinds import CLAIM_KINDS, ERASABLE_KINDS, MERGE_KINDS, NOT_ERASABLE
from neotoma_server.core.limits import MAX_PAGE_SIZE, MAX_PREVIEWED_IDS
from neotoma_server.core.names import (
    EVERYTHING,
    check_name,
    entity_not_found,
    is_entity_id,
    is_observation_id,
    is_source_id,
    observation_not_found,
    source_not_found,
    type_of,
)
from neotoma_server.core.records import Record, facts_of
from neotoma_server.core.references import keys_that_may_refer_to, references_in
from neotoma_server.read.mentions import Name, mentions_of, names_of, reasons_that_mention, words_of
from neotoma_server.read.view import View
from neotoma_server.store import entities, entries, erasures, lineage, log, sources
from neotoma_server.store.bounded import chunks
from neotoma_server.store.entities import Status, StoredEntity

# An entity with a thousand members takes 100 kB.
_ITEMS_PER_RESPONSE = 25
_THREAD_FIELD = "conversation"
_LISTED_FIELDS = 20

_Entities = dict[str, pb.ErasableEntity]


def preview_erasure(
    view: View, request: pb.PreviewErasureRequest
) -> Iterator[pb.PreviewErasureResponse]:
    _check(view, request)
    named = _survivors(view, request.entity_ids)
    found = _members(named)
    if missing := [entity_id for entity_id in request.entity_ids if entity_id not in found]:
        raise entity_not_found(missing[0])
    referrers = _referrers(view, named)
    threads = {
        i: entity for i, entity in _threads(view, named, referrers).items() if i not in named
    }
    if request.with_threads:
        referrers |= _referrers(view, threads)
    else:
        _tally(view, threads)
    doomed = named | threads if request.with_threads else named
    own_citations = _tally(view, doomed)
    observations: list[pb.ErasableObservation] = []
    mentions: list[pb.ErasableObservation] = []
    names = _names(view, request, found)
    for record, name in _apart_from(view, request, names, _members(doomed)):
        is_taken = name is None or (request.with_mentions and not name.is_partial)
        (observations if is_taken else mentions).append(_erasable_observation(record, name))
        if is_taken and (source_id := record.observation.source.source_id):
            own_citations[source_id][type_of(record.entity_id)] += 1
    mentioning = reasons_that_mention(view, names)
    cited = list(_sources(view, set(request.source_ids), own_citations, mentioning))

    for field, items in (
        ("entities", named.values()),
        ("thread_entities", threads.values()),
        ("sources", cited),
        ("observations", observations),
        ("mentions", mentions),
    ):
        for chunk in chunks(items, _ITEMS_PER_RESPONSE):
            response = pb.PreviewErasureResponse()
            getattr(response, field).extend(chunk)
            yield response
    for ids in chunks(sorted(referrers - named.keys() - threads.keys()), MAX_PAGE_SIZE):
        yield pb.PreviewErasureResponse(referrer_ids=ids)


def _check(view: View, request: pb.PreviewErasureRequest) -> None:
    named = request.entity_ids, request.observation_ids, request.source_ids, request.names
    if not (count := sum(map(len, named))):
        message = "Name an entity, an observation or a source."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    if count > MAX_PREVIEWED_IDS:
        message = f"Name at most {MAX_PREVIEWED_IDS:,} entities, observations and sources at once."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    for entity_id in request.entity_ids:
        if not is_entity_id(entity_id):
            raise entity_not_found(entity_id)
        view.caller.require(ACTION_ERASE, type_of(entity_id))
        view.caller.require(ACTION_READ, type_of(entity_id))
    for source_id in request.source_ids:
        if not is_source_id(source_id):
            raise source_not_found(source_id)
    for observation_id in request.observation_ids:
        if not is_observation_id(observation_id):
            raise observation_not_found(observation_id)
    for name in request.names:
        check_name(name, "A name to look for")
        if not words_of(name):
            message = "A name to look for needs a letter or a digit."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)


def _names(view: View, request: pb.PreviewErasureRequest, named: _Entities) -> set[Name]:
    names = set(map(Name, request.names))
    if request.find_mentions and request.entity_ids:
        # A note that is erased along with a person is nobody whose name should be looked for.
        entity_type = type_of(request.entity_ids[0])
        names |= names_of(view, [each for each in named if type_of(each) == entity_type])
    return names


def _apart_from(
    view: View, request: pb.PreviewErasureRequest, names: set[Name], doomed: _Entities
) -> Iterator[tuple[Record, Name | None]]:
    """The observations that were chosen, then those that mention a name, unless they go anyway."""

    def stays(record: Record) -> bool:
        return record.entity_id not in doomed and record.to_entity_id not in doomed

    chosen = set(request.observation_ids)
    yield from ((record, None) for record in _chosen(view, chosen) if stays(record))
    for mention in mentions_of(view, names):
        if stays(mention.record) and mention.record.observation_id not in chosen:
            yield mention


def _chosen(view: View, observation_ids: set[str]) -> Iterator[Record]:
    connection, space = view.connection, view.space
    known = lineage.cited(connection, space, observation_ids, view.caller.readable_types())
    positions = {named: cited.position for named, cited in known.items() if cited.has_body}
    if missing := observation_ids - positions.keys():
        raise observation_not_found(min(missing))
    for record in log.records_at(connection, space, sorted(positions.values())):
        if record.kind not in ERASABLE_KINDS:
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, NOT_ERASABLE)
        view.caller.require(ACTION_ERASE, type_of(record.entity_id))
        yield record


def _erasable_observation(record: Record, name: Name | None) -> pb.ErasableObservation:
    facts = facts_of(record.observation)
    fields = [record.link_kind] if record.link_kind else sorted({*facts.fields, *facts.removals})
    return pb.ErasableObservation(
        observation_id=record.observation_id,
        entity_id=record.entity_id,
        fields=fields[:_LISTED_FIELDS],
        mention=name.text if name else "",
        is_partial=bool(name and name.is_partial),
    )


def _stored(view: View, entity_ids: Iterable[str]) -> Iterator[StoredEntity]:
    for chunk in chunks(filter(view.may_read, entity_ids), MAX_PAGE_SIZE):
        yield from entities.by_ids(view.connection, view.space, chunk).values()


def _survivors(view: View, entity_ids: Iterable[str]) -> _Entities:
    """Also those that have no facts to show, since retracted ones and links are erased too."""
    survivor_ids = {stored.survivor_id or stored.entity_id for stored in _stored(view, entity_ids)}
    found = {
        stored.entity_id: pb.ErasableEntity(
            entity_id=stored.entity_id, merged_ids=stored.state.merged_ids, version=stored.version
        )
        for stored in _stored(view, survivor_ids)
    }
    return dict(sorted(found.items()))


def _members(survivors: _Entities) -> _Entities:
    """Each survivor, under its own ID and under those that are merged into it."""
    return {i: each for each in survivors.values() for i in (each.entity_id, *each.merged_ids)}


def _referrers(view: View, targets: _Entities) -> set[str]:
    keys: set[str] = set()
    for stored in _stored(view, targets):
        schema = view.schema_of(stored.entity_id)
        state = view.with_heads(stored, schema.identifying_fields)
        keys |= keys_that_may_refer_to(stored.entity_id, state, schema)
    links = erasures.links_to(
        view.connection, view.space, _members(targets), view.caller.readable_types()
    )
    linking = _survivors(view, {link.entity_id for link in links})
    return {*linking, *(entity_id for entity_id, _, _ in _references_to(view, keys))}


def _references_to(view: View, keys: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """The referrer, its field and the key."""
    for chunk in chunks(keys):
        after = None
        while rows := entries.referrers(
            view.connection, view.space, chunk, (), after, MAX_PAGE_SIZE
        ):
            yield from (
                (row.entity_id, row.field, row.key) for row in rows if view.may_read(row.entity_id)
            )
            after = rows[-1]
    # A deleted entity is in no index, and still holds its text.
    for stored in _deleted(view) if keys else ():
        for field, key in _references_from(view, stored):
            if key in keys:
                yield stored.entity_id, field, key


def _deleted(view: View) -> Iterator[StoredEntity]:
    connection = view.connection
    for entity_type in filter(view.caller.may_read, entities.entity_types(connection, view.space)):
        for page in entities.pages_of_type(
            connection, view.space, entity_type, Status.DELETED, MAX_PAGE_SIZE
        ):
            yield from page


def _references_from(view: View, stored: StoredEntity) -> Iterator[tuple[str, str]]:
    schema = view.schema_of(stored.entity_id)
    for name, field in view.with_fields(stored, None).fields.items():
        for reference in references_in(name, whole_value(field), schema):
            yield name, reference.key


def _threads(view: View, subjects: _Entities, referrers: set[str]) -> _Entities:
    """Messages come before their conversations, through which an erasure cut short finds them."""
    citing = {entity_id for entity_id in referrers if type_of(entity_id) == MESSAGE}
    candidates = {*referrers, *subjects}
    candidates.update(entity_id_by_key(CONVERSATION, member) for member in _members(subjects))
    for stored in _stored(view, citing):
        references = _references_from(view, stored)
        candidates.update(key for field, key in references if field == _THREAD_FIELD)
    conversations = _survivors(
        view, (i for i in candidates if is_entity_id(i) and type_of(i) == CONVERSATION)
    )
    members = _members(conversations)
    homes = {
        entity_id: members[key].entity_id
        for entity_id, field, key in _references_to(view, members)
        if field == _THREAD_FIELD and type_of(entity_id) == MESSAGE
    }
    messages = _survivors(view, {*citing, *homes})
    for message in messages.values():
        message.conversation_id = homes.get(message.entity_id, "")
    for conversation in conversations.values():
        conversation.conversation_id = conversation.entity_id
    return messages | conversations


def _tally(view: View, survivors: _Entities) -> dict[str, Counter[str]]:
    """Fills in their counts. Returns how often they cite each source, by type."""
    members = _members(survivors)
    scope = view.connection, view.space, members, view.caller.readable_types()
    citations: dict[str, Counter[str]] = defaultdict(Counter)
    for said in erasures.said_of(*scope):
        if said.kind in CLAIM_KINDS:
            members[said.entity_id].observation_count += said.total
        elif said.kind == OBSERVATION_KIND_LINK:
            members[said.entity_id].link_count += said.total
        if said.source_id:
            citations[said.source_id][type_of(said.entity_id)] += said.total
    for link in erasures.links_to(*scope):
        if members.get(link.entity_id) is not members[link.target]:
            members[link.target].link_count += link.total
        if link.source_id and link.entity_id not in members:
            citations[link.source_id][type_of(link.entity_id)] += link.total
    for record in _said_towards(view, members):
        if (source_id := record.observation.source.source_id) and view.may_read(record.entity_id):
            citations[source_id][type_of(record.entity_id)] += 1
    return citations


def _said_towards(view: View, members: _Entities) -> Iterator[Record]:
    """Other entities' unlinks from these and merges into them, and the unmerges that ended those.

    They are kept for ever, but the reasons that they cite are about the members too.
    """
    connection, space = view.connection, view.space
    kinds = OBSERVATION_KIND_UNLINK, OBSERVATION_KIND_MERGE
    towards = log.statements_about(connection, space, members, kinds)
    others = [record for record in towards if record.entity_id not in members]
    yield from others
    parted = {record.entity_id for record in others if record.kind == OBSERVATION_KIND_MERGE}
    merged_into: dict[str, str | None] = {}
    merges = log.statements_by(connection, space, parted, MERGE_KINDS)
    for record in sorted(merges, key=lambda record: record.order):
        if not record.target and merged_into.get(record.entity_id) in members:
            yield record
        merged_into[record.entity_id] = record.target


def _sources(
    view: View, named: set[str], own_citations: dict[str, Counter[str]], mentioning: dict[str, Name]
) -> Iterator[pb.ErasableSource]:
    connection, space, readable = view.connection, view.space, view.caller.readable_types()
    for chunk in chunks(sorted({*named, *own_citations, *mentioning}), MAX_PAGE_SIZE):
        held = sources.described(connection, space, chunk, readable)
        by_id = {source.source_id: source for source in held}
        erased = erasures.erased_sources(connection, space, chunk)
        for source_id in chunk:
            citations = erasures.citations(connection, space, source_id, readable)
            if source_id in named:
                was_here = readable is None and source_id in erased
                if not (citations or source_id in by_id or was_here):
                    raise source_not_found(source_id)
                for entity_type in citations or [EVERYTHING]:
                    view.caller.require(ACTION_ERASE, entity_type)
            elif source_id in erased:
                continue
            source = by_id.get(source_id, Source())
            is_theirs = source_id in named or source_id in own_citations
            name = Name("") if is_theirs else mentioning[source_id]
            del citations[EVERYTHING]  # A revert that names no type reaches no limited peer.
            yield pb.ErasableSource(
                source_id=source_id,
                name=source.name,
                size_bytes=source.size_bytes,
                citing_types=sorted(citations),
                other_citing_types=sorted(citations - own_citations.get(source_id, Counter())),
                mention=name.text,
                is_partial=name.is_partial,
            )
