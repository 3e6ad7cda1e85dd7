"""In Django's default mode, a transaction that has read fails at once beside another writer."""

import sqlite3
import threading
from contextlib import closing

import pytest
from django.db import connection

from conversation_kit.erasure import erase
from conversation_kit.models import Thread
from tests.support.staffing import save_thread, turn

pytestmark = pytest.mark.skipif(connection.vendor != "sqlite", reason="is about SQLite's lock")


@pytest.mark.parametrize(
    "delete",
    [erase, lambda user: Thread.objects.all().delete(), lambda user: user.delete()],
    ids=["erase", "threads", "user"],
)
def test_a_deletion_waits_for_another_writer(user, delete, monkeypatch):
    save_thread("t", turn("Hello"), user)
    monkeypatch.setattr(connection, "transaction_mode", None)

    with closing(
        sqlite3.connect(connection.settings_dict["NAME"], check_same_thread=False)
    ) as other:
        other.execute("BEGIN IMMEDIATE")
        finishing = threading.Timer(0.3, other.rollback)
        finishing.start()
        try:
            delete(user)
        finally:
            finishing.join()

    assert not Thread.objects.exists()
