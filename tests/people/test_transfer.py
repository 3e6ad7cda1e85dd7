"""Handovers, posts and whatever waits, through an export and an import."""

import pytest

from conversation_kit import chat, runs
from conversation_kit.history import transcript
from conversation_kit.models import PendingWork, Run, Thread
from conversation_kit.models.runs import waiting_posts, waiting_prompts
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.staffing import command


@pytest.fixture
def exported(any_store, user, staff, tmp_path):
    chat.ask("t", "Hi", user=user)
    chat.hand_over("t", reason="Angry")
    chat.take_over("t", by=staff)
    chat.post("t", "Sorted.", by=staff, post_id="once")
    chat.submit("t", "Still waiting")
    runs.post(Thread.objects.get(), "Not yet told", "later", staff, "Support")
    command("export_threads", "--output", path := tmp_path / "threads.jsonl")
    Thread.objects.all().delete()
    return path


def authors(thread_id):
    return [entry.author for entry in transcript.entries(chat.get_messages(thread_id))]


def test_all_of_it_comes_back(exported, staff, tmp_path):
    assert "has waiting prompts" in command("import_threads", exported)

    command("export_threads", "--output", again := tmp_path / "again.jsonl")
    assert again.read_bytes() == exported.read_bytes()
    thread = Thread.objects.get()
    assert (thread.handover_reason, thread.taken_by, thread.unread) == ("Angry", staff, True)
    assert waiting_posts().get().author == Run.objects.get(kind="post").author == staff
    assert "Still waiting" in waiting_prompts().get().input
    chat.post("t", "Sorted.", by=staff, post_id="once")
    assert authors("t") == [None, None, "Support", "Support"]


def test_on_a_site_without_that_person_it_waits_for_another(exported, staff):
    staff.delete()

    command("import_threads", exported)

    assert Thread.objects.get().handover == "waiting"
    assert authors("t")[-1] == "Support"


def test_an_untrusted_file_supplies_no_post_and_no_handover(exported):
    command("import_threads", exported, "--sanitize")

    thread = Thread.objects.get()
    assert (thread.handover, set(authors(thread.pk))) == ("", {None})
    assert not PendingWork.objects.exists()
