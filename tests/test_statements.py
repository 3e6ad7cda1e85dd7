"""The kit's own SQL gives what the ORM would."""

import uuid
from decimal import Decimal

import pytest
from django.db import connection
from django.db.backends.utils import CursorWrapper
from django.db.models.functions import Now
from django.db.models.signals import post_save, pre_save

from conversation_kit import chat
from conversation_kit.concurrency.sharing import current_holder
from conversation_kit.db import statements
from conversation_kit.models import Run, Thread
from conversation_kit.storage.rows import read_row

TEXT = "50%s off'; -- \\ 🙂"


def values_of(row):
    return {field.attname: getattr(row, field.attname) for field in row._meta.fields}


@pytest.mark.parametrize(
    "fields", [{}, {"attempt": 2, "retried": True, "input": TEXT, "cost": Decimal("0.5")}]
)
def test_an_inserted_row_is_stored_as_its_instance_has_it(user, fields):
    thread = Thread(pk="t", owner=user, title=TEXT)
    run = Run(thread_id="t", live=True, holder=uuid.uuid4(), heartbeat_at=Now(), **fields)

    statements.insert(thread)
    statements.insert(run)

    assert values_of(Thread.objects.get()) == values_of(thread)
    stored = Run.objects.get(heartbeat_at__lte=Now())
    if connection.vendor != "postgresql":  # Django 5.2 leaves the expression.
        run.heartbeat_at = stored.heartbeat_at
    assert values_of(stored) == values_of(run)
    assert not run._state.adding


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


@pytest.mark.parametrize("text", [True, False])
def test_a_thread_is_read_as_the_orm_reads_it(user, text):
    Thread.objects.create(pk="t", owner=user, title=TEXT, unread=True, conversation="[]")

    thread = read_row("t", text=text).thread

    assert thread.get_deferred_fields() == (set() if text else {"conversation"})
    assert repr(values_of(thread)) == repr(values_of(Thread.objects.get()))


async def test_a_plain_run_pays_no_query_for_what_it_does_not_use(connect, monkeypatch):
    socket, sent, execute = await connect(), [], CursorWrapper.execute

    def noting(cursor, sql, params=None):
        if current_holder.get():  # Not the process's own look for work that is due.
            sent.append(sql)
        return execute(cursor, sql, params)

    monkeypatch.setattr(CursorWrapper, "execute", noting)
    await socket.ask("A new thread")
    await socket.ask("An old one")

    names = {"thread", "run", "waitingprompt", "waitingpost", "approval", "spend", "attachment"}
    used = {name for name in names if f"conversation_kit_{name}" in str(sent)}
    assert used == {"thread", "run"}
    assert "django_content_type" not in str(sent)
