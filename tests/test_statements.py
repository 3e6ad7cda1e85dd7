"""What a plain prompt asks of the database."""

import pytest
from django.db import connection, transaction
from django.db.backends.utils import CursorWrapper
from django.db.models.signals import post_save, pre_save

from conversation_kit import chat, usage
from conversation_kit.concurrency.sharing import current_chat
from conversation_kit.models import Run, Thread


@pytest.mark.parametrize("signal", [pre_save, post_save])
@pytest.mark.parametrize("model", [Thread, Run])
def test_a_site_hears_a_prompts_rows_being_saved(user, signal, model):
    heard = []

    def receive(instance, **kwargs):
        heard.append(instance)

    signal.connect(receive, model)
    try:
        chat.ask("t", "Hello", user=user)
    finally:
        signal.disconnect(receive, model)

    assert heard == [model.objects.get()]


async def test_a_plain_run_pays_no_query_for_what_it_does_not_use(connect, monkeypatch):
    socket, sent, execute = await connect(), [], CursorWrapper.execute

    def noting(cursor, sql, params=None):
        if current_chat.get():  # Not the process's own look for work that is due.
            sent.append(sql)
        return execute(cursor, sql, params)

    monkeypatch.setattr(CursorWrapper, "execute", noting)
    await socket.ask("A new thread")
    await socket.ask("An old one")

    names = {"thread", "run", "pendingwork", "spend", "attachment"}
    used = {name for name in names if f"conversation_kit_{name}" in str(sent)}
    assert used == {"thread", "run", "spend"}
    assert [sql.split()[0] for sql in sent if "conversation_kit_spend" in sql] == ["INSERT"] * 2
    # Whether a call waits comes with the thread's row.
    assert all("has_pending_calls" in sql for sql in sent if "conversation_kit_approval" in sql)
    assert "django_content_type" not in str(sent)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="only it has the timeout")
def test_the_sites_transaction_keeps_its_own_idle_timeout(user):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '1h'")
        usage.record(model="search", input_tokens=1, user=user)
        chat.submit("t", "Hello", user=user)

        cursor.execute("SHOW idle_in_transaction_session_timeout")
        assert cursor.fetchone() == ("1h",)
