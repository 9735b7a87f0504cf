"""The second format. It runs in one transaction, so an interruption changes nothing."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_KEPT = (
    "{0}.space, {0}.position, {0}.write_position, {0}.write_index, {0}.kind, {0}.observation_id, "
    "{0}.chain, {0}.subtree, {0}.entity_type, {0}.entity_id, {0}.target"
)
# Only facts, corrections and links (kinds 1, 2 and 5) may be blanked, and nothing else may change.
_IS_BLANKING = (
    "old.kind IN (1, 2, 5) AND length(new.body) = 0 AND new.observed_at_us = 0 "
    f"AND new.source_id IS NULL AND ({_KEPT.format('new')}) {{same}} ({_KEPT.format('old')})"
)
_ACCEPTED_AT = (
    "SELECT accepted_at_us FROM writes WHERE space = {0}.space AND position = {0}.write_position"
)
_TEXT = 'text COLLATE "C"'
# The columns that hold users' content, with their types on Postgres.
_CONTENT = {
    "observations": {"body": "bytea", "source_name": _TEXT},
    "sources": {"name": _TEXT, "media_type": _TEXT},
    "source_uploaders": {"description": "bytea"},
    "source_pieces": {"content": "bytea"},
    "entities": {"state": "bytea", "comparables": "jsonb"},
    "cells": {"part": _TEXT, "state": "bytea", "comparable": _TEXT},
    "keyframes": {"state": "bytea"},
    "index_entries": {"key": _TEXT, "detail": _TEXT},
    "search_pages": {"body": "bytea"},
}


def upgrade() -> None:
    _shut_out_older_servers()
    _index_writes()
    _index_for_briefings()
    _index_bases()
    op.add_column("source_uploaders", sa.Column("description", sa.LargeBinary))
    if op.get_bind().dialect.name == "sqlite":
        _guard_blanking_on_sqlite()
    else:
        _guard_blanking_on_postgres()
        _keep_content_out_of_statistics()


def _shut_out_older_servers() -> None:
    """One that is still running would reduce as if there were no reverts. Each of its writes
    begins by reading this column, and now fails. The change waits for those under way."""
    op.execute("ALTER TABLE heads RENAME COLUMN schema_position TO catalog_position")


def _index_for_briefings() -> None:
    of_its_types = sa.text("entity_type IN ('decision', 'issue', 'preference', 'task')")
    op.create_index(
        "observations_for_briefings",
        "observations",
        ["space", "entity_type", "position"],
        postgresql_where=of_its_types,
        sqlite_where=of_its_types,
    )


def _index_writes() -> None:
    op.create_index("writes_by_id", "writes", ["space", "write_id"])
    op.create_index("writes_by_key", "writes", ["space", "writer_key", "accepted_at_us"])
    op.create_index("writes_by_origin", "writes", ["space", "origin", "accepted_at_us"])
    has_changed_key = sa.text("length(writer_first_key) > 0")
    op.create_index(
        "writes_by_first_key",
        "writes",
        ["space", "writer_first_key", "accepted_at_us"],
        postgresql_where=has_changed_key,
        sqlite_where=has_changed_key,
    )


def _index_bases() -> None:
    """It starts empty, since nothing in format 1 has a basis."""
    name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "bases",
        sa.Column("space", name, primary_key=True),
        sa.Column("entity_id", name, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("basis_id", sa.LargeBinary, primary_key=True),
        sa.Column("observation_id", sa.LargeBinary, nullable=False),
        sa.Column("to_entity_id", name, nullable=False),
        sqlite_with_rowid=False,
    )
    columns = ["space", "basis_id", "position", "observation_id", "to_entity_id"]
    op.create_index("bases_by_basis", "bases", columns)


def _guard_blanking_on_sqlite() -> None:
    """The log must hold an erasure (kind 12) of either end, or of the observation itself."""
    op.execute("DROP TRIGGER observations_refuse_update")
    op.execute(
        "CREATE TRIGGER observations_refuse_update BEFORE UPDATE ON observations "
        f"WHEN NOT ({_IS_BLANKING.format(same='IS')} AND new.source_name IS NULL "
        "AND EXISTS (SELECT 1 FROM observations AS erasure WHERE space = old.space "
        "AND entity_id IN (old.entity_id, old.target) AND kind > 2 AND kind = 12 "
        "AND (target IS NULL OR target = lower(hex(old.observation_id))) "
        f"AND ({_ACCEPTED_AT.format('erasure')}) >= ({_ACCEPTED_AT.format('old')}))) "
        "BEGIN SELECT RAISE(ABORT, 'observations is append-only'); END"
    )


def _guard_blanking_on_postgres() -> None:
    """On a shard a trigger may read no table, so the update brings a warrant in `source_name`,
    which names its row and is not stored. That an erasure covers the blank is left to verify."""
    op.execute(
        "CREATE OR REPLACE FUNCTION refuse_unless_erasure() RETURNS trigger LANGUAGE plpgsql AS $$ "
        f"BEGIN IF {_IS_BLANKING.format(same='IS NOT DISTINCT FROM')} "
        "AND new.source_name = 'erasure of ' || old.position "
        "THEN new.source_name = NULL; RETURN new; END IF; "
        "RAISE EXCEPTION USING MESSAGE = 'observations is append-only'; END $$"
    )


def _keep_content_out_of_statistics() -> None:
    """ANALYZE copies sampled values, where no erasure reaches. Giving a column the type that it
    has drops those that it copied before, without a superuser and without rewriting the table."""
    for table, columns in _CONTENT.items():
        retyped = (f"ALTER COLUMN {name} TYPE {kind}" for name, kind in columns.items())
        op.execute(f"ALTER TABLE {table} {', '.join(retyped)}")
        for name in columns:
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {name} SET STATISTICS 0")
    # These keep their type, since every graph would be built again.
    op.execute("ALTER TABLE search_vectors ALTER COLUMN embedding SET STATISTICS 0")
    graphs = "SELECT indexrelid::regclass::text FROM pg_index WHERE indexprs IS NOT NULL"
    of_vectors = sa.text(f"{graphs} AND indrelid = 'search_vectors'::regclass")
    for graph in op.get_bind().scalars(of_vectors).all():
        op.execute(f"ALTER INDEX {graph} ALTER COLUMN 1 SET STATISTICS 0")
