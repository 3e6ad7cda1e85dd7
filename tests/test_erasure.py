from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.core.management import CommandError
from django.db import connection
from django.utils import timezone

from conversation_kit import chat, history, usage
from conversation_kit.billing import recording
from conversation_kit.erasure import erase
from conversation_kit.identity import Identity
from conversation_kit.models import Attachment, Run, Spend, Thread
from conversation_kit.stores import InMemoryConversationStore, get_store
from tests.support.agents import hold, say, script
from tests.support.staffing import (
    THREADS,
    add_run,
    add_upload,
    command,
    eventful_thread,
    load_text,
    save_thread,
    signed_in,
    turn,
)
from tests.support.stored import eventually, words_of

MARKER = "zebrafish"


def places_with(marker, settings):
    """Search every table, the media folder and a custom store."""
    found = set()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            if marker in repr(cursor.fetchall()):
                found.add(table.removeprefix("conversation_kit_"))
    for path in settings.MEDIA_ROOT.rglob("*"):
        if path.is_file() and marker.encode() in path.read_bytes() + path.name.encode():
            found.add("media")
    if marker in repr(vars(get_store())):
        found.add("store")
    return found


@pytest.mark.parametrize("how", ["one call", "deleting the user", "deleting them in the admin"])
async def test_nothing_is_left_even_of_a_run_in_flight(
    any_store, user, staff, connect, hub, gate, settings, how
):
    await sync_to_async(eventful_thread)(user, staff, MARKER)
    socket = await connect()
    await socket.send({"prompt": script(say(MARKER), hold(gate), say(MARKER))})
    await eventually(Run.objects.filter(checkpoint__contains=MARKER).exists)
    [runner] = hub.runners
    everywhere = {"thread", "run", "approval", "archivedturn", "feedback", "attachment", "media"}
    assert await sync_to_async(places_with)(MARKER, settings) >= everywhere

    def remove():
        if how == "deleting them in the admin":
            url = f"/admin/accounts/account/{user.pk}/delete/"
            assert signed_in(staff).post(url, {"post": "yes"}).status_code == 302
        else:
            erase(user) if how == "one call" else user.delete()

    await sync_to_async(remove)()
    gate.touch()
    await runner.task

    assert await socket.close_code() in {4401, 4404}
    assert await sync_to_async(places_with)(MARKER, settings) == set()


def test_what_a_title_costs_after_an_erasure_names_nobody(user):
    chat.ask("t", "Hi", user=user)
    late = recording.beside(Run.objects.get(), recording.Use(model="titles", input_tokens=7))
    erase(user)

    recording.save(late)

    assert Spend.objects.filter(model="titles").exists()
    assert not Spend.objects.filter(owner=user).exists()


def test_staff_actions_log_no_words(user, staff, settings):
    eventful_thread(user, staff, MARKER)
    key = Thread.objects.get().approvals.get(pending=True).key
    signed_in(staff).post(f"{THREADS}t/approvals/{key}/", {"decision": "deny", "reason": MARKER})

    erase(user)

    assert staff.logentry_set.exists()
    assert places_with(MARKER, settings) == set()


def test_erasing_one_user_leaves_the_others(user, stranger):
    save_thread("mine", turn("a"), user)
    save_thread("theirs", turn("b"), stranger)
    save_thread("a-guests", turn("c"), guest="someone")

    assert erase(user) == 1

    assert sorted(Thread.objects.values_list("pk", flat=True)) == ["a-guests", "theirs"]


def test_erased_usage_names_nobody_and_still_counts(user):
    chat.ask("t", "Hello", user=user)
    usage.record(model="search", input_tokens=5, user=user)
    before = usage.total()

    erase(user)

    assert not Run.objects.exclude(owner=None) and not Spend.objects.exclude(owner=None)
    assert usage.total() == before and usage.total(user=user).tokens == 0
    assert Run.objects.get().payer == Identity(user=user).payer


def test_a_store_that_failed_to_delete_is_asked_again(user, settings, monkeypatch):
    settings.CONVERSATION_KIT_STORE = "conversation_kit.stores.InMemoryConversationStore"
    save_thread("t", turn("a"), user)

    async def down(*args):
        raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(InMemoryConversationStore, "delete", down)
        erase(user)
    assert load_text("t")

    command("prune_threads", "--days=30")

    assert load_text("t") is None


def test_prune_deletes_by_age(any_store, user):
    long_ago = timezone.now() - timedelta(days=31)
    for thread_id in ["old1", "old2", "old3", "in-use"]:
        save_thread(thread_id, turn("a"), user, updated_at=long_ago)
    add_run(Thread.objects.get(pk="in-use"), live=True, heartbeat_at=timezone.now())
    save_thread("recent", turn("b"), user)

    assert command("prune_threads", "--days=30", "--dry-run") == "Would delete 3 threads.\n"
    assert Thread.objects.count() == 5
    assert command("prune_threads", "--days=30", "--batch-size=2") == "Deleted 3 threads.\n"

    assert sorted(Thread.objects.values_list("pk", flat=True)) == ["in-use", "recent"]
    assert load_text("old1") is None
    with pytest.raises(CommandError, match="--days"):
        command("prune_threads", "--days=-1")


def test_prune_tidies_up(user):
    long_ago = timezone.now() - timedelta(days=2)
    add_upload(user, created_at=long_ago)
    fresh = add_upload(user)
    dead = {"live": True, "status": "running", "heartbeat_at": long_ago}
    add_run(save_thread("t", [], user), prompt=history.dump(turn("Anyone?")[:1]), **dead)

    command("prune_threads", "--days=30")

    assert list(Attachment.objects.all()) == [fresh]
    assert words_of(chat.get_messages("t")) == ["Anyone?"]
