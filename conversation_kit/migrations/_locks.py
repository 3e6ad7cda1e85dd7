"""The first step of every migration, so that it cannot deadlock with a site that is serving."""

import time
from functools import partial
from typing import Any

from django.conf import settings
from django.db import OperationalError, migrations, transaction

#: Less than the second that PostgreSQL waits before it looks for a deadlock.
WAIT = "400ms"
TRIES = 150


def lock_tables(*, users: bool = False) -> migrations.RunPython:
    """Take all of the kit's tables, threads first as its transactions do, or wait holding none.

    Pass ``users`` if the migration adds or drops a foreign key to them.
    """
    lock = partial(_lock, users=users)
    return migrations.RunPython(lock, lock, elidable=True)


def _lock(apps: Any, schema_editor: Any, *, users: bool) -> None:
    connection = schema_editor.connection
    if connection.vendor != "postgresql":  # Elsewhere no lock outlasts its statement.
        return
    kit = apps.get_app_config("conversation_kit")
    models = [kit.get_model("Thread"), *kit.get_models()]
    models += [apps.get_model(settings.AUTH_USER_MODEL)] if users else []
    tables = ", ".join(dict.fromkeys(schema_editor.quote_name(m._meta.db_table) for m in models))
    limit = "SELECT set_config('statement_timeout', %s, true)"
    for tries_left in reversed(range(TRIES)):
        try:
            with transaction.atomic(connection.alias), connection.cursor() as cursor:
                cursor.execute("SHOW statement_timeout")
                usual = cursor.fetchone()
                cursor.execute(limit, [WAIT])
                cursor.execute(f"LOCK TABLE {tables}")
                cursor.execute(limit, usual)
                return
        except OperationalError:
            if not tries_left:
                raise
            time.sleep(0.4)
