"""The first format."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, REAL

revision = "0001"
down_revision = None

Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Document = sa.JSON().with_variant(JSONB(), "postgresql")
Embedding = sa.LargeBinary().with_variant(ARRAY(REAL), "postgresql")

_APPEND_ONLY = ("writes", "observations", "audit")
_KEPT = (
    "{0}.space, {0}.position, {0}.write_position, {0}.write_index, {0}.kind, {0}.observation_id, "
    "{0}.chain, {0}.subtree, {0}.entity_type, {0}.entity_id, {0}.target"
)
_ACCEPTED_AT = (
    "SELECT accepted_at_us FROM writes WHERE space = {0}.space AND position = {0}.write_position"
)
# Facts, corrections and links (kinds 1, 2 and 5) may be blanked by an erasure (12) that names
# them, and that was accepted no earlier than they were.
_IS_ERASURE = (
    "old.kind IN (1, 2, 5) AND length(new.body) = 0 AND new.observed_at_us = 0 "
    "AND new.source_name IS NULL AND new.source_id IS NULL "
    f"AND ({_KEPT.format('new')}) {{same}} ({_KEPT.format('old')}) "
    "AND EXISTS (SELECT 1 FROM observations AS erasure WHERE space = old.space "
    "AND entity_id IN (old.entity_id, old.target) AND kind > 2 AND kind = 12 "
    f"AND ({_ACCEPTED_AT.format('erasure')}) >= ({_ACCEPTED_AT.format('old')}))"
)


def upgrade() -> None:
    _create_tables()
    _create_indexes()
    if op.get_bind().dialect.name == "sqlite":
        _guard_on_sqlite()
    else:
        _guard_on_postgres()


def _create_tables() -> None:
    op.create_table(
        "instance",
        sa.Column("public_key", sa.LargeBinary, nullable=False),
        sa.Column("settings_version", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("public_key"),
    )
    op.create_table(
        "settings",
        sa.Column("space", Name, nullable=False),
        sa.Column("kind", Name, nullable=False),
        sa.Column("name", Name, nullable=False),
        sa.Column("definition", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "kind", "name"),
    )
    op.create_table(
        "read_back_tokens",
        sa.Column("space", Name, nullable=False),
        sa.Column("token_hash", sa.LargeBinary, nullable=False),
        sa.Column("expires_at_us", sa.BigInteger, nullable=False),
        sa.Column("is_revoked", sa.Boolean, nullable=False),
        sa.Column("submission_id", Name, nullable=False),
        sa.Column("guest_name", Name, nullable=False),
        sa.PrimaryKeyConstraint("space", "token_hash"),
    )
    op.create_table(
        "subscriptions",
        sa.Column("space", Name, nullable=False),
        sa.Column("name", Name, nullable=False),
        sa.Column("sent_position", sa.BigInteger, nullable=False),
        sa.Column("definition", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "name"),
    )
    op.create_table(
        "presence",
        sa.Column("space", Name, nullable=False),
        sa.Column("process", Name, nullable=False),
        sa.Column("seen_at_us", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "process"),
    )
    op.create_table(
        "peer_progress",
        sa.Column("space", Name, nullable=False),
        sa.Column("peer_id", Name, nullable=False),
        sa.Column("echo_floor", sa.BigInteger, nullable=False),
        sa.Column("resume", sa.LargeBinary, nullable=False),
        sa.Column("findings", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "peer_id"),
    )
    op.create_table(
        "peer_links",
        sa.Column("space", Name, nullable=False),
        sa.Column("peer_id", Name, nullable=False),
        sa.Column("is_dialled", sa.Boolean, nullable=False),
        sa.Column("until_us", sa.BigInteger, nullable=False),
        sa.Column("holder", Name, nullable=False),
        sa.Column("status", sa.LargeBinary, nullable=False),
        sa.Column("theirs", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "peer_id", "is_dialled"),
    )
    op.create_table(
        "wanted_sources",
        sa.Column("space", Name, nullable=False),
        sa.Column("source_id", Name, nullable=False),
        sa.Column("peer_id", Name, nullable=False),
        sa.PrimaryKeyConstraint("space", "source_id", "peer_id"),
    )
    op.create_table(
        "audit",
        sa.Column("space", Name, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("recorded_at_us", sa.BigInteger, nullable=False),
        sa.Column("actor", Name, nullable=False),
        sa.Column("change", Name, nullable=False),
        sa.Column("subject", Name, nullable=False),
        sa.Column("details", Name, nullable=False),
        sa.PrimaryKeyConstraint("space", "number"),
    )
    op.create_table(
        "heads",
        sa.Column("space", Name, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("chain", sa.LargeBinary, nullable=False),
        sa.Column("frontier", sa.LargeBinary, nullable=False),
        sa.Column("schema_position", sa.BigInteger, nullable=False),
        sa.Column("recorded_at_us", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("space"),
    )
    op.create_table(
        "writes",
        sa.Column("space", Name, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("write_id", sa.LargeBinary, nullable=False),
        sa.Column("written_at_us", sa.BigInteger, nullable=False),
        sa.Column("accepted_at_us", sa.BigInteger, nullable=False),
        sa.Column("recorded_at_us", sa.BigInteger, nullable=False),
        sa.Column("writer_name", Name, nullable=False),
        sa.Column("writer_key", sa.LargeBinary, nullable=False),
        sa.Column("writer_first_key", sa.LargeBinary, nullable=False),
        sa.Column("tier", sa.Integer, nullable=False),
        sa.Column("origin", Name, nullable=False),
        sa.Column("via", Name),
        sa.Column("signature", sa.LargeBinary, nullable=False),
        sa.Column("receipt_signature", sa.LargeBinary, nullable=False),
        sa.Column("receipt", sa.LargeBinary, nullable=False),
        sa.Column("header", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "position"),
    )
    op.create_table(
        "observations",
        sa.Column("space", Name, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("write_position", sa.BigInteger, nullable=False),
        sa.Column("observed_at_us", sa.BigInteger, nullable=False),
        sa.Column("write_index", sa.Integer, nullable=False),
        sa.Column("kind", sa.Integer, nullable=False),
        sa.Column("observation_id", sa.LargeBinary, nullable=False),
        sa.Column("chain", sa.LargeBinary, nullable=False),
        sa.Column("subtree", sa.LargeBinary, nullable=False),
        sa.Column("entity_type", Name, nullable=False),
        sa.Column("entity_id", Name, nullable=False),
        sa.Column("target", Name),
        sa.Column("source_name", Name),
        sa.Column("source_id", Name),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "position"),
    )
    op.create_table(
        "sources",
        sa.Column("space", Name, nullable=False),
        sa.Column("source_id", Name, nullable=False),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("recorded_at_us", sa.BigInteger, nullable=False),
        sa.Column("name", Name, nullable=False),
        sa.Column("media_type", Name, nullable=False),
        sa.PrimaryKeyConstraint("space", "source_id"),
    )
    op.create_table(
        "source_pieces",
        sa.Column("space", Name, nullable=False),
        sa.Column("source_id", Name, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "source_id", "number"),
    )
    op.create_table(
        "source_uploaders",
        sa.Column("space", Name, nullable=False),
        sa.Column("source_id", Name, nullable=False),
        sa.Column("public_key", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "source_id", "public_key"),
    )
    op.create_table(
        "replies",
        sa.Column("space", Name, nullable=False),
        sa.Column("replay_key", sa.LargeBinary, nullable=False),
        sa.Column("write_position", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "replay_key"),
    )
    op.create_table(
        "events",
        sa.Column("space", Name, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("chain", sa.LargeBinary, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "position"),
    )
    op.create_table(
        "entities",
        sa.Column("space", Name, nullable=False),
        sa.Column("entity_id", Name, nullable=False),
        sa.Column("entity_type", Name, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("erased_until_us", sa.BigInteger, nullable=False),
        sa.Column("until_keyframe", sa.Integer, nullable=False),
        sa.Column("status", sa.Integer, nullable=False),
        sa.Column("in_conflict", sa.Boolean, nullable=False),
        sa.Column("is_spilled", sa.Boolean, nullable=False),
        sa.Column("survivor_id", Name),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.Column("comparables", Document, nullable=False),
        sa.PrimaryKeyConstraint("space", "entity_id"),
    )
    op.create_table(
        "cells",
        sa.Column("space", Name, nullable=False),
        sa.Column("entity_id", Name, nullable=False),
        sa.Column("field", Name, nullable=False),
        sa.Column("part", Name, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.Column("comparable", Name),
        sa.PrimaryKeyConstraint("space", "entity_id", "field", "part"),
    )
    op.create_table(
        "keyframes",
        sa.Column("space", Name, nullable=False),
        sa.Column("entity_id", Name, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "entity_id", "position"),
    )
    op.create_table(
        "links",
        sa.Column("space", Name, nullable=False),
        sa.Column("from_id", Name, nullable=False),
        sa.Column("kind", Name, nullable=False),
        sa.Column("to_id", Name, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("is_linked", sa.Boolean, nullable=False),
        sa.Column("from_survivor", Name, nullable=False),
        sa.Column("to_survivor", Name, nullable=False),
        sa.Column("observation_id", Name, nullable=False),
        sa.Column("sort_order", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "from_id", "kind", "to_id"),
    )
    op.create_table(
        "index_entries",
        sa.Column("space", Name, nullable=False),
        sa.Column("index_name", Name, nullable=False),
        sa.Column("key", Name, nullable=False),
        sa.Column("entity_id", Name, nullable=False),
        sa.Column("field", Name, nullable=False),
        sa.Column("detail", Name, nullable=False),
        sa.PrimaryKeyConstraint("space", "index_name", "key", "entity_id", "field", "detail"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "search_progress",
        sa.Column("space", Name, nullable=False),
        sa.Column("index_name", Name, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("goal", sa.BigInteger, nullable=False),
        sa.Column("done_to", Name, nullable=False),
        sa.PrimaryKeyConstraint("space", "index_name"),
    )
    op.create_table(
        "search_segments",
        sa.Column("space", Name, nullable=False),
        sa.Column("entity_type", Name, nullable=False),
        sa.Column("segment_id", sa.BigInteger, nullable=False),
        sa.Column("page_count", sa.Integer, nullable=False),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
        sa.Column("live", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "entity_type", "segment_id"),
    )
    op.create_table(
        "search_pages",
        sa.Column("space", Name, nullable=False),
        sa.Column("page_id", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("space", "page_id"),
    )
    op.create_table(
        "search_vectors",
        sa.Column("space", Name, nullable=False),
        sa.Column("entity_type", Name, nullable=False),
        sa.Column("entity_id", Name, nullable=False),
        sa.Column("model", Name, nullable=False),
        sa.Column("passage", sa.Integer, nullable=False),
        sa.Column("embedding", Embedding, nullable=False),
        sa.PrimaryKeyConstraint("space", "entity_type", "entity_id", "model", "passage"),
    )


def _create_indexes() -> None:
    _create_partial_index(
        "read_back_tokens_revoked", "read_back_tokens", ["space", "expires_at_us"], "is_revoked"
    )
    op.create_index("writes_by_time", "writes", ["space", "recorded_at_us"])
    op.create_index("observations_by_entity", "observations", ["space", "entity_id", "position"])
    op.create_index("observations_by_id", "observations", ["space", "observation_id"], unique=True)
    _create_partial_index(
        "observations_by_kind",
        "observations",
        ["space", "entity_id", "kind", "position"],
        "kind > 2",
    )
    _create_partial_index(
        "observations_by_source_id",
        "observations",
        ["space", "source_id", "position"],
        "source_id IS NOT NULL",
    )
    _create_partial_index(
        "observations_by_source_name",
        "observations",
        ["space", "source_name", "position"],
        "source_name IS NOT NULL",
    )
    _create_partial_index(
        "observations_by_target",
        "observations",
        ["space", "target", "kind", "position"],
        "target IS NOT NULL",
    )
    _create_partial_index(
        "observations_that_erase", "observations", ["space", "position"], "kind = 12"
    )
    _create_partial_index(
        "observations_of_messages", "observations", ["space", "position"], "entity_type = 'message'"
    )
    op.create_index("entities_by_type", "entities", ["space", "entity_type", "status", "entity_id"])
    _create_partial_index("entities_in_conflict", "entities", ["space", "entity_id"], "in_conflict")
    op.create_index("links_from", "links", ["space", "from_survivor", "kind", "to_survivor"])
    op.create_index("links_to", "links", ["space", "to_survivor", "kind", "from_survivor"])


def _create_partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, postgresql_where=condition, sqlite_where=condition)


def _guard_on_sqlite() -> None:
    for table in _APPEND_ONLY:
        for change in ("update", "delete"):
            is_exempt = _IS_ERASURE if (table, change) == ("observations", "update") else "FALSE"
            op.execute(
                f"CREATE TRIGGER {table}_refuse_{change} BEFORE {change} ON {table} "
                f"WHEN NOT ({is_exempt.format(same='IS')}) "
                f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
            )


def _guard_on_postgres() -> None:
    op.execute(
        "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$ "
        "BEGIN RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END $$"
    )
    op.execute(
        "CREATE FUNCTION refuse_unless_erasure() RETURNS trigger LANGUAGE plpgsql AS $$ "
        f"BEGIN IF {_IS_ERASURE.format(same='IS NOT DISTINCT FROM')} THEN RETURN new; END IF; "
        "RAISE EXCEPTION USING MESSAGE = 'observations is append-only'; END $$"
    )
    for table in _APPEND_ONLY:
        changes = "DELETE OR TRUNCATE" + " OR UPDATE" * (table != "observations")
        op.execute(
            f"CREATE TRIGGER {table}_refuse_change BEFORE {changes} ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
        )
    op.execute(
        "CREATE TRIGGER observations_refuse_update BEFORE UPDATE ON observations "
        "FOR EACH ROW EXECUTE FUNCTION refuse_unless_erasure()"
    )
