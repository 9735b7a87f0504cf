"""Runs migrations on the server's own connection, inside its transaction and its lock."""

from alembic import context

context.configure(**context.config.attributes, transactional_ddl=True)
context.run_migrations()
