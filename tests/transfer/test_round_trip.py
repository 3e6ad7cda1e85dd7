import json
from asyncio import get_running_loop
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pytest
from django.core.management import CommandError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from conversation_kit import chat, history
from conversation_kit.management import progress
from conversation_kit.models import Approval, Attachment, Run, Thread
from conversation_kit.stores import InMemoryConversationStore
from tests.accounts.models import Account, ToolRun
from tests.support.agents import call, script
from tests.support.staffing import (
    THREADS,
    add_run,
    command,
    eventful_thread,
    load_text,
    save_thread,
    signed_in,
    turn,
)
from tests.support.stored import words_of


@pytest.fixture
def export(tmp_path):
    def export(*arguments, name="threads.jsonl"):
        command("export_threads", "--output", tmp_path / name, *arguments)
        return tmp_path / name

    return export


def ids_in(path):
    return [json.loads(line)["id"] for line in path.read_bytes().splitlines()]


def test_an_export_comes_back_exactly_and_twice_is_harmless(any_store, user, staff, export):
    eventful_thread(user, staff)
    save_thread("unreadable", '{"role": "x"', user)
    Thread.objects.create(pk="empty", guest="someone")
    before, text, runs = export(), load_text("t"), Run.objects.count()
    Thread.objects.all().delete()

    assert "Imported 3 threads; 0 already here." in command("import_threads", before)
    assert "Imported 0 threads; 3 already here." in command("import_threads", before)

    assert export(name="again").read_bytes() == before.read_bytes()
    assert (load_text("t"), Run.objects.count()) == (text, runs)
    with Attachment.objects.get(thread="t").file.open() as file:
        assert file.read() == b"marker in a file"
    chat.approve("t", Approval.objects.get(pending=True).key, by=user)
    assert ToolRun.objects.filter(label="marker").count() == 1


def test_version_1_still_imports(user, staff):
    command("import_threads", Path(__file__).with_name("version-1.jsonl"))

    assert chat.ask("t", "Hello", user=user).text == "You said: Hello"
    assert Attachment.objects.get().name == "marker.txt"


def test_the_admins_download_imports(user, staff, tmp_path):
    save_thread("t", turn("Hello"), user)
    (path := tmp_path / "t.json").write_bytes(
        signed_in(staff).get(f"{THREADS}t/download.json").content
    )
    Thread.objects.all().delete()

    command("import_threads", path)

    assert words_of(chat.get_messages("t")) == ["Hello", "Noted."]


def test_a_run_that_was_live_keeps_its_question(user, export):
    prompt = history.dump(turn("Anyone?")[:1])
    add_run(save_thread("t", [], user), live=True, status="running", prompt=prompt)
    path = export()
    Thread.objects.all().delete()

    command("import_threads", path)

    chat.ask("t", "Again", user=user)
    assert words_of(chat.get_messages("t")) == ["Anyone?", "Again", "You said: Again"]


def test_filters(user, stranger, export):
    for day, owner in [(1, user), (2, stranger), (3, user)]:
        save_thread(f"t{day}", [], owner, updated_at=datetime(2026, 3, day, 23, 59, tzinfo=UTC))

    assert ids_in(export("--user", user.email)) == ["t1", "t3"]
    assert ids_in(export("--since", "2026-03-02")) == ["t2", "t3"]
    assert ids_in(export("--until", "2026-03-02")) == ["t1", "t2"]
    for arguments in [("--user", "nobody"), ("--since", "01/02/2026")]:
        with pytest.raises(CommandError, match=arguments[1]):
            export(*arguments)


def test_a_thread_that_has_moved_on_is_not_overwritten(any_store, user, export):
    chat.ask("t", "one", user=user)
    path = export()
    chat.ask("t", "two", user=user)

    with pytest.raises(CommandError, match="line 1: A different thread has the id 't'"):
        command("import_threads", path)
    assert "1 already here" in command("import_threads", path, "--skip-existing")

    assert len(chat.get_messages("t")) == 4


def test_owners_go_by_name(user, stranger, export):
    chat.ask("t", "Hello", user=user)
    path = export()
    user.delete()

    with pytest.raises(CommandError, match="There is no user 'customer@"):
        command("import_threads", path)
    command("import_threads", path, "--owner", stranger.email)
    assert Thread.objects.get().owner == Run.objects.get().owner == stranger

    Thread.objects.all().delete()
    returned = Account.objects.create(email="customer@example.com")
    command("import_threads", path)
    assert Thread.objects.get().owner == returned


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda line: line[:-40], "Invalid JSON"),
        (lambda line: line.replace('"version":3', '"version":4'), "up to version 3"),
        (lambda line: line.replace('"title":""', '"title":7'), "valid string at title"),
        (lambda line: line.replace("user-prompt", "user"), "The conversation cannot be read"),
        (lambda line: '{"role": "user"}', "not a thread from export_threads"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_imported(user, export, damage, cause):
    for thread_id in "abc":
        save_thread(thread_id, turn("A secret"), user)
    path = export()
    first, second, third = path.read_text().splitlines()
    path.write_text("\n".join([first, "", damage(second), third]))
    Thread.objects.all().delete()

    with pytest.raises(CommandError, match=f"threads.jsonl, line 3: .*{cause}") as raised:
        command("import_threads", path)

    assert "secret" not in str(raised.value)
    assert not Thread.objects.exists()


def test_a_failing_store_leaves_no_half_thread(user, staff, export, settings, monkeypatch):
    eventful_thread(user, staff)
    path = export()
    Attachment.objects.all().delete()
    Thread.objects.all().delete()
    settings.CONVERSATION_KIT_STORE = "conversation_kit.stores.InMemoryConversationStore"

    async def full(*args):
        raise OSError("The disk is full")

    monkeypatch.setattr(InMemoryConversationStore, "save", full)
    with pytest.raises(OSError, match="full"):
        command("import_threads", path)

    assert not Thread.objects.exists()
    assert [found for found in settings.MEDIA_ROOT.rglob("*") if found.is_file()] == []


def test_long_commands_show_progress(user, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "REPORT_SECONDS", 0)
    for thread_id in "ab":
        save_thread(thread_id, [], user)

    assert "Exported 1 of 2" in command("export_threads", "--output", tmp_path / "all")
    assert "Deleted 1 of 2" in command("prune_threads", "--days=0", "--batch-size=1")
    assert "Imported 2 of 2" in command("import_threads", tmp_path / "all")


class OneLoopStore(InMemoryConversationStore):
    """Like a client whose connections belong to the loop that opened them."""

    def __getattribute__(self, name):
        if name == "_conversations":
            assert vars(self).setdefault("loop", get_running_loop()) is get_running_loop()
        return super().__getattribute__(name)


def test_the_commands_give_a_store_one_event_loop(user, export, settings):
    settings.CONVERSATION_KIT_STORE = f"{__name__}.OneLoopStore"
    for thread_id in "ab":
        chat.ask(thread_id, "Hello", user=user)

    path = export()
    command("prune_threads", "--days=0")
    command("import_threads", path)

    assert len(chat.get_messages("b")) == 2


def test_an_export_of_nothing_imports(transactional_db, export):
    output = command("import_threads", export())

    assert "threads.jsonl is empty" in output
    assert "Imported 0 threads" in output


def test_an_approval_that_opens_again_is_named(user, export):
    [asked] = chat.ask("t", script(call("refund", label="a")), user=user).interrupts
    path = export()
    chat.approve("t", asked.id, by=user)
    Thread.objects.all().delete()

    assert "Thread t waits again for approval of 'refund'" in command("import_threads", path)


def test_many_threads_cost_the_queries_of_few(user, export):
    def queries(count):
        for number in range(count):
            add_run(save_thread(f"t{number}", turn("Hello"), user), owner=user)
        path = export()
        Thread.objects.all().delete()
        Run.objects.all().delete()
        with CaptureQueriesContext(connection) as captured, patch.object(progress, "reset_queries"):
            command("import_threads", path)
        assert Thread.objects.filter(runs__owner=user).delete()[1][Thread._meta.label] == count
        return len(captured)

    assert queries(2) == queries(20)


def test_of_two_records_with_one_id_the_first_is_stored(user, export):
    save_thread("t", turn("First"), user)
    path = export()
    path.write_text(path.read_text() * 2 + path.read_text().replace("First", "Second"))
    Thread.objects.all().delete()

    with pytest.raises(CommandError, match=r"left out.\n.*line 3: A different thread"):
        command("import_threads", path)

    assert words_of(chat.get_messages("t"))[0] == "First"


def test_another_owner_for_a_thread_that_exists_is_a_conflict(user, stranger, export):
    save_thread("t", turn("Hello"), user)

    with pytest.raises(CommandError, match="A different thread"):
        command("import_threads", export(), "--owner", stranger.email)
