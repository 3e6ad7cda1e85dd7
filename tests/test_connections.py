"""The kit's own queries keep a connection for as long as they come, and no longer."""

import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from asgiref.sync import sync_to_async
from django.db import Error, connection, connections

from conversation_kit.concurrency.workers import in_database_thread, in_heartbeat_thread
from conversation_kit.models import Thread
from tests.support.stored import eventually

pytestmark = [
    pytest.mark.usefixtures("transactional_db"),
    pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite's are not kept"),
]

HANG_UP = {
    "mysql": "KILL connection_id()",
    "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())",
}


def query():
    Thread.objects.exists()
    return connections["default"], connection.connection


async def test_jobs_in_a_row_share_one_which_is_closed_once_they_stop(monkeypatch):
    now = time.monotonic()
    with monkeypatch.context() as patch:  # A stall between two jobs is no pause.
        clock = SimpleNamespace(monotonic=lambda: now)
        patch.setattr("conversation_kit.concurrency.connections.time", clock)
        used = {await run(query) for run in [in_database_thread, in_heartbeat_thread] * 3}

    [(wrapper, _)] = used
    await eventually(lambda: wrapper.connection is None)


async def test_one_that_was_lost_is_not_used_again():
    def lose_it():
        _, lost = query()
        with suppress(Error), connection.cursor() as cursor:
            cursor.execute(HANG_UP[connection.vendor])
        return lost

    lost = await in_database_thread(lose_it)

    assert (await in_database_thread(query))[1] is not lost


@pytest.mark.skipif(connection.vendor != "postgresql", reason="reads PostgreSQL's statistics")
async def test_an_idle_server_without_a_pool_keeps_one(serve):
    options = {"application_name": "idle"}
    database = {**connection.settings_dict, "TEST": {}, "OPTIONS": options}
    await sync_to_async(serve)(DATABASES={"default": database})
    seen = set()

    def has_swept_thrice_on_its_only_one():
        """A server that stalls, as while it starts, rightly lets its connection go."""
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pid, date_trunc('second', query_start) FROM pg_stat_activity"
                " WHERE datname = current_database() AND application_name = 'idle'"
                " AND query LIKE '%%conversation_kit_run%%'"
            )
            seen.update(rows := cursor.fetchall())
        return len(rows) == 1 and sum(process == rows[0][0] for process, _ in seen) >= 3

    await eventually(has_swept_thrice_on_its_only_one, 30)
