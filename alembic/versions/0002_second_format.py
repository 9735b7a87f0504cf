"""The second format. It runs in one transaction, so an interruption changes nothing."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _shut_out_older_servers()
    _index_writes()
    _index_for_briefings()
    _index_bases()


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
