"""The tables. A test proves that the migrations build exactly these.

Every key of a space's table starts with the space. Times are microseconds since 1970.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    literal_column,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, REAL
from sqlalchemy.types import TypeEngine

metadata = MetaData()

# Sorts by code point on both engines, whatever the Postgres locale.
Name = Text().with_variant(Text(collation="C"), "postgresql")
Document = JSON().with_variant(JSONB(), "postgresql")
# pgvector can index an array.
Embedding = LargeBinary().with_variant(ARRAY(REAL), "postgresql")


def _key(name: str, kind: TypeEngine[Any] | type[TypeEngine[Any]] = Name) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _column(name: str, kind: TypeEngine[Any] | type[TypeEngine[Any]] = Name) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _partial_index(name: str, *columns: str, where: ColumnElement[bool]) -> Index:
    return Index(name, *columns, postgresql_where=where, sqlite_where=where)


# SQLite uses a partial index only for a query that repeats its condition to the letter.
IN_CONFLICT: ColumnElement[bool] = literal_column("in_conflict")
IS_REVOKED: ColumnElement[bool] = literal_column("is_revoked")
CLAIMS_NOTHING: ColumnElement[bool] = literal_column("kind > 2")
IS_ERASURE: ColumnElement[bool] = literal_column("kind = 12")
IS_OF_A_MESSAGE: ColumnElement[bool] = literal_column("entity_type = 'message'")
# The types whose latest observations a briefing looks at, when there are too many to read.
BRIEFING_TYPES = ("decision", "issue", "preference", "task")
IS_OF_A_BRIEFING: ColumnElement[bool] = literal_column(f"entity_type IN {BRIEFING_TYPES}")
HAS_TARGET: ColumnElement[bool] = literal_column("target IS NOT NULL")
HAS_FIRST_KEY: ColumnElement[bool] = literal_column("length(writer_first_key) > 0")
HAS_SOURCE_NAME: ColumnElement[bool] = literal_column("source_name IS NOT NULL")
HAS_SOURCE_ID: ColumnElement[bool] = literal_column("source_id IS NOT NULL")


# Local settings, which never replicate.

instance = Table(
    "instance",
    metadata,
    _key("public_key", LargeBinary),
    # Goes up with each change to the settings, so that a server can tell when to reload them.
    _column("settings_version", BigInteger),
)

# Agents, peers, policies and guest limits, each as its protobuf message. An agent of every space
# has the space "*".
settings = Table(
    "settings",
    metadata,
    _key("space"),
    _key("kind"),
    _key("name"),
    _column("definition", LargeBinary),
)

read_back_tokens = Table(
    "read_back_tokens",
    metadata,
    _key("space"),
    _key("token_hash", LargeBinary),
    _column("expires_at_us", BigInteger),
    _column("is_revoked", Boolean),
    _column("submission_id"),
    _column("guest_name"),
    _partial_index("read_back_tokens_revoked", "space", "expires_at_us", where=IS_REVOKED),
)

subscriptions = Table(
    "subscriptions",
    metadata,
    _key("space"),
    _key("name"),
    # The furthest that any of its streams has been sent. It is shown, and never acted on.
    _column("sent_position", BigInteger),
    _column("definition", LargeBinary),
)

# Each server process's open streams by name, which it rewrites while it lives.
presence = Table(
    "presence",
    metadata,
    _key("space"),
    _key("process"),
    _column("seen_at_us", BigInteger),
    _column("body", LargeBinary),
)

# How far each peer's log has been taken in. It commits with the writes.
peer_progress = Table(
    "peer_progress",
    metadata,
    _key("space"),
    _key("peer_id"),
    _column("echo_floor", BigInteger),
    _column("resume", LargeBinary),
    _column("findings", LargeBinary),
)

# The latest news of the link that this instance dials, and of the one that the peer does. The row
# of the first is also the lease of the process that runs it.
peer_links = Table(
    "peer_links",
    metadata,
    _key("space"),
    _key("peer_id"),
    _key("is_dialled", Boolean),
    _column("until_us", BigInteger),
    _column("holder"),
    _column("status", LargeBinary),
    _column("theirs", LargeBinary),
)

# Sources that a peer's observations cite, and whose content has yet to come.
wanted_sources = Table(
    "wanted_sources", metadata, _key("space"), _key("source_id"), _key("peer_id")
)

# Every change to the settings above, under the `settings_version` that it made. Append-only.
audit = Table(
    "audit",
    metadata,
    _key("space"),
    _key("number", BigInteger),
    _column("recorded_at_us", BigInteger),
    _column("actor"),
    _column("change"),
    _column("subject"),
    _column("details"),
)

# The log. The database itself refuses to change or remove a write or an observation, but for
# blanking what an erasure names.

heads = Table(
    "heads",
    metadata,
    _key("space"),
    _column("position", BigInteger),
    _column("chain", LargeBinary),
    # Of the Merkle tree.
    _column("frontier", LargeBinary),
    # That of the last schema patch, revert or unrevert.
    _column("catalog_position", BigInteger),
    _column("recorded_at_us", BigInteger),
)

writes = Table(
    "writes",
    metadata,
    _key("space"),
    # The position of its first observation.
    _key("position", BigInteger),
    _column("write_id", LargeBinary),
    _column("written_at_us", BigInteger),
    _column("accepted_at_us", BigInteger),
    _column("recorded_at_us", BigInteger),
    _column("writer_name"),
    _column("writer_key", LargeBinary),
    _column("writer_first_key", LargeBinary),
    _column("tier", Integer),
    _column("origin"),
    # The ID of the peer that it came from.
    Column("via", Name),
    _column("signature", LargeBinary),
    _column("receipt_signature", LargeBinary),
    _column("receipt", LargeBinary),
    _column("header", LargeBinary),
    Index("writes_by_time", "space", "recorded_at_us"),
    # These let a revert find what it covers.
    Index("writes_by_id", "space", "write_id"),
    Index("writes_by_key", "space", "writer_key", "accepted_at_us"),
    Index("writes_by_origin", "space", "origin", "accepted_at_us"),
    _partial_index(
        "writes_by_first_key", "space", "writer_first_key", "accepted_at_us", where=HAS_FIRST_KEY
    ),
)

observations = Table(
    "observations",
    metadata,
    _key("space"),
    _key("position", BigInteger),
    _column("write_position", BigInteger),
    _column("observed_at_us", BigInteger),
    _column("write_index", Integer),
    _column("kind", Integer),
    _column("observation_id", LargeBinary),
    _column("chain", LargeBinary),
    # The hash of the largest full subtree of the Merkle tree that ends here.
    _column("subtree", LargeBinary),
    _column("entity_type"),
    # Empty for a schema patch and for the erasure of a source.
    _column("entity_id"),
    # The ID of the other entity, the observation or the source that the statement is about.
    Column("target", Name),
    Column("source_name", Name),
    Column("source_id", Name),
    # Empty once erased.
    _column("body", LargeBinary),
    Index("observations_by_id", "space", "observation_id", unique=True),
    Index("observations_by_entity", "space", "entity_id", "position"),
    _partial_index(
        "observations_by_kind", "space", "entity_id", "kind", "position", where=CLAIMS_NOTHING
    ),
    _partial_index(
        "observations_by_target", "space", "target", "kind", "position", where=HAS_TARGET
    ),
    _partial_index("observations_that_erase", "space", "position", where=IS_ERASURE),
    _partial_index("observations_of_messages", "space", "position", where=IS_OF_A_MESSAGE),
    _partial_index(
        "observations_for_briefings", "space", "entity_type", "position", where=IS_OF_A_BRIEFING
    ),
    _partial_index(
        "observations_by_source_name", "space", "source_name", "position", where=HAS_SOURCE_NAME
    ),
    _partial_index(
        "observations_by_source_id", "space", "source_id", "position", where=HAS_SOURCE_ID
    ),
)

sources = Table(
    "sources",
    metadata,
    _key("space"),
    _key("source_id"),
    _column("size_bytes", BigInteger),
    _column("recorded_at_us", BigInteger),
    _column("name"),
    _column("media_type"),
)

source_pieces = Table(
    "source_pieces",
    metadata,
    _key("space"),
    _key("source_id"),
    _key("number", Integer),
    _column("content", LargeBinary),
)

# The keys that have shown that they hold a source's content, and so may cite it.
source_uploaders = Table(
    "source_uploaders",
    metadata,
    _key("space"),
    _key("source_id"),
    _key("public_key", LargeBinary),
    # The Source as this key uploaded it, if another had stored the content already.
    Column("description", LargeBinary),
)

# The first reply to each write that was made here, by idempotency key or else by write ID.
replies = Table(
    "replies",
    metadata,
    _key("space"),
    _key("replay_key", LargeBinary),
    _column("write_position", BigInteger),
    _column("body", LargeBinary),
)

# Derived from the log.

# One row holds the events of one write, under the position of its last observation.
events = Table(
    "events",
    metadata,
    _key("space"),
    _key("position", BigInteger),
    _column("chain", LargeBinary),
    _column("body", LargeBinary),
)

entities = Table(
    "entities",
    metadata,
    _key("space"),
    _key("entity_id"),
    _column("entity_type"),
    _column("version", BigInteger),
    # What was accepted up to this time is erased.
    _column("erased_until_us", BigInteger),
    _column("until_keyframe", Integer),
    _column("status", Integer),
    _column("in_conflict", Boolean),
    # Whether the fields are in `cells` instead of in `state`.
    _column("is_spilled", Boolean),
    # Set on an entity that is merged into another.
    Column("survivor_id", Name),
    _column("state", LargeBinary),
    # Each field's comparable text, for filters and sorts. Empty if spilled.
    _column("comparables", Document),
    Index("entities_by_type", "space", "entity_type", "status", "entity_id"),
    _partial_index("entities_in_conflict", "space", "entity_id", where=IN_CONFLICT),
)

cells = Table(
    "cells",
    metadata,
    _key("space"),
    _key("entity_id"),
    _key("field"),
    _key("part"),
    _column("state", LargeBinary),
    # Null unless the cell shows a value.
    Column("comparable", Name),
)

# Copies of an entity's state along its history, from which a read of the past starts.
keyframes = Table(
    "keyframes",
    metadata,
    _key("space"),
    _key("entity_id"),
    _key("position", BigInteger),
    _column("state", LargeBinary),
)

# The latest link or unlink between two entities as they were named, and where each is now.
links = Table(
    "links",
    metadata,
    _key("space"),
    _key("from_id"),
    _key("kind"),
    _key("to_id"),
    _column("position", BigInteger),
    _column("is_linked", Boolean),
    _column("from_survivor"),
    _column("to_survivor"),
    _column("observation_id"),
    _column("sort_order", LargeBinary),
    Index("links_from", "space", "from_survivor", "kind", "to_survivor"),
    Index("links_to", "space", "to_survivor", "kind", "from_survivor"),
)

index_entries = Table(
    "index_entries",
    metadata,
    _key("space"),
    _key("index_name"),
    _key("key"),
    _key("entity_id"),
    _key("field"),
    _key("detail"),
    sqlite_with_rowid=False,
)

# A row for each ID in an observation's `based_on`. All but `basis_id` is of that observation.
bases = Table(
    "bases",
    metadata,
    _key("space"),
    _key("entity_id"),
    _key("position", BigInteger),
    _key("basis_id", LargeBinary),
    _column("observation_id", LargeBinary),
    # Empty but for a link.
    _column("to_entity_id"),
    # It holds all that a walk reads, so that no planner prefers the table.
    Index("bases_by_basis", "space", "basis_id", "position", "observation_id", "to_entity_id"),
    sqlite_with_rowid=False,
)

# Derived too, but afterwards, in the background. See store/search.py.

search_progress = Table(
    "search_progress",
    metadata,
    _key("space"),
    _key("index_name"),
    _column("revision", BigInteger),
    _column("position", BigInteger),
    _column("goal", BigInteger),
    _column("done_to"),
)

search_segments = Table(
    "search_segments",
    metadata,
    _key("space"),
    _key("entity_type"),
    _key("segment_id", BigInteger),
    _column("page_count", Integer),
    _column("size_bytes", BigInteger),
    # A bit for each entity.
    _column("live", LargeBinary),
)

search_pages = Table(
    "search_pages",
    metadata,
    _key("space"),
    _key("page_id", BigInteger),
    _column("body", LargeBinary),
)

search_vectors = Table(
    "search_vectors",
    metadata,
    _key("space"),
    _key("entity_type"),
    _key("entity_id"),
    _key("model"),
    _key("passage", Integer),
    _column("embedding", Embedding),
)

# The progress comes first: deleting it waits for an indexer that is storing its work.
SEARCH = (search_progress, search_segments, search_pages, search_vectors)
DERIVED = (events, entities, cells, keyframes, links, index_entries, bases, *SEARCH)
