"""``Thread.save()`` beside runs that write to the same row."""

import pickle

import pytest
from django.db import DatabaseError

from conversation_kit import chat
from conversation_kit.models import InboxThread, Thread
from tests.support.stored import words_of

TWO_TURNS = ["One", "You said: One", "Two", "You said: Two"]


def cached():
    return pickle.loads(pickle.dumps(Thread.objects.get()))


def read_late():
    thread = Thread.objects.only("pk").get()
    assert thread.conversation
    return thread


@pytest.mark.parametrize("load", [Thread.objects.get, InboxThread.objects.get, cached, read_late])
def test_a_stale_thread_writes_only_what_was_changed(user, staff, load):
    chat.ask("t", "One", user=user)
    thread = load()
    chat.ask("t", "Two")
    chat.take_over("t", by=staff)

    thread.title = "Renamed"
    thread.save()

    assert words_of(chat.get_messages("t")) == TWO_TURNS
    assert Thread.objects.values_list("title", "taken_by").get() == ("Renamed", staff.pk)


def test_a_thread_that_the_site_made_is_as_harmless(user):
    thread = Thread.objects.create(pk="t", owner=user, title="First")
    chat.ask("t", "One")
    for title in ["Second", "First"]:
        thread.title = title
        thread.save()
    thread.refresh_from_db()
    chat.ask("t", "Two")

    thread.save()

    assert words_of(chat.get_messages("t")) == TWO_TURNS
    assert Thread.objects.get().title == "First"


def test_saving_does_not_bring_a_deleted_thread_back(user):
    chat.ask("t", "One", user=user)
    thread = Thread.objects.get()
    Thread.objects.all().delete()

    thread.title = "Renamed"
    with pytest.raises(DatabaseError):
        thread.save()

    assert not Thread.objects.exists()


def test_a_new_key_makes_a_whole_copy(user):
    chat.ask("t", "One", user=user)
    thread = Thread.objects.get()

    thread.pk = "copy"
    thread.save()

    assert words_of(chat.get_messages("copy")) == TWO_TURNS[:2]
