"""Alembic runs this, inside the transaction of `database.migrate`."""

from alembic import context

from spec27_host.store.tables import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()
