"""The second format. It runs in one transaction, so an interruption changes nothing."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _shut_out_older_servers()
    _index_writes()


def _shut_out_older_servers() -> None:
    """One that is still running would reduce as if there were no reverts. Each of its writes
    begins by reading this column, and now fails. The change waits for those under way."""
    op.execute("ALTER TABLE heads RENAME COLUMN schema_position TO catalog_position")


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
