"""The kit's queries share a connection for a moment, and no longer."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.db import Error, connection, connections

from conversation_kit.concurrency import executors
from conversation_kit.models import Thread
from conversation_kit.testing import Script
from tests.support.stored import eventually

pytestmark = pytest.mark.usefixtures("transactional_db")


@pytest.fixture
def threads():
    with executors.QueryExecutor(4, "test") as threads:
        yield threads


def query():
    """Return this thread's connection, and whether it was open already."""
    was_open = connection.connection is not None
    Thread.objects.exists()
    return connections["default"], was_open


def test_jobs_in_a_row_connect_once_until_one_fails(threads, monkeypatch):
    monkeypatch.setattr(executors, "SPELL_SECONDS", 20)

    assert [threads.submit(query).result()[1] for _ in range(4)] == [False, True, True, True]
    assert isinstance(threads.submit(int, "no number").exception(), ValueError)
    used, was_open = threads.submit(query).result()
    threads.submit(int, "no number")
    threads.shutdown()

    assert not was_open
    assert used.connection is None


async def test_an_idle_thread_gives_its_connection_back(threads):
    used, _ = threads.submit(query).result()

    assert await eventually(lambda: used.connection is None)


@pytest.mark.parametrize("next_test", ["has a script", "has no database"])
def test_a_connection_is_given_back_though_the_next_test_has_begun(
    threads, django_db_blocker, monkeypatch, next_test
):
    monkeypatch.setattr(executors, "SPELL_SECONDS", 0.5)
    used, _ = threads.submit(query).result()

    with Script() if next_test == "has a script" else django_db_blocker.block():
        threads.shutdown()

    assert used.connection is None


def test_a_connection_whose_error_was_swallowed_is_not_used_again(threads, monkeypatch):
    monkeypatch.setattr(executors, "SPELL_SECONDS", 0.5)

    def lose_it():
        query()
        connection.connection.close()
        with suppress(Error, connection.Database.Error), connection.cursor() as cursor:
            cursor.execute("SELECT 1")

    threads.submit(lose_it).result()

    assert not threads.submit(query).result()[1]


def test_a_busy_thread_gives_its_connection_back(threads):
    threads.submit(query).result()

    assert any(not threads.submit(query).result()[1] for _ in range(10_000))


def test_no_job_is_lost_as_a_thread_stops_waiting(threads, monkeypatch):
    monkeypatch.setattr(executors, "SPELL_SECONDS", 0.0005)

    def echo(seed):
        chance, heard = random.Random(seed), []
        for number in range(300):
            time.sleep(chance.random() * 0.001)
            heard.append(threads.submit(int, number).result(timeout=20))
        return heard

    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(echo, range(6))) == [list(range(300))] * 6
