import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext

from conversation_kit import chat
from conversation_kit.admin import removal
from conversation_kit.models import Approval, ArchivedTurn, Attachment, Feedback, Thread
from tests.support.agents import call, script
from tests.support.staffing import THREADS, add_upload, load_text, reads_conversations, staff_with

SELECTED = {"action": "delete_selected", "_selected_action": ["a", "b"]}


@pytest.fixture(autouse=True)
def threads(user, any_store):
    for thread_id in "abc":
        chat.ask(thread_id, script(call("refund", label="x")), user=user)
        Feedback.objects.create(thread_id=thread_id, message_id="m", rating="up")
        ArchivedTurn.objects.create(thread_id=thread_id, position=0, messages="[]")
        add_upload(user, thread_id=thread_id, name="diabetes.txt")
    Thread.objects.update(title="My diabetes")


@pytest.mark.parametrize(
    ("url", "asking", "left"),
    [(THREADS + "a/delete/", None, "bc"), (THREADS, SELECTED, "c")],
    ids=["one", "several"],
)
def test_the_delete_permission_is_enough_and_no_word_is_read_or_logged(url, asking, left, settings):
    client = staff_with("delete_thread")

    with CaptureQueriesContext(connection) as queries:
        question = client.post(url, asking) if asking else client.get(url)
        done = client.post(url, {**(asking or {}), "post": "yes"}, follow=True)

    assert not reads_conversations(queries)
    assert f"Attachments: {3 - len(left)}" in question.text
    assert "diabetes" not in question.text + done.text + str(list(LogEntry.objects.values()))
    assert LogEntry.objects.count() == 3 - len(left)
    assert [thread_id for thread_id in "abc" if load_text(thread_id)] == list(left)
    for model in [Thread, Approval, ArchivedTurn, Attachment, Feedback]:
        assert model.objects.count() == len(left)
    assert len(list(settings.MEDIA_ROOT.glob("*/*"))) == len(left)


def test_other_permissions_do_not_delete():
    client = staff_with("view_thread", "read_thread", "stop_thread")

    assert client.post(THREADS + "a/delete/", {"post": "yes"}).status_code == 403
    client.post(THREADS, {**SELECTED, "post": "yes"})

    assert Thread.objects.count() == 3


def test_a_selection_that_left_the_list_is_said_to_have(boss):
    response = boss.post(f"{THREADS}?state=running", SELECTED, follow=True)

    assert "Nothing was deleted" in response.text


def test_more_than_the_limit_is_refused(boss, monkeypatch):
    monkeypatch.setattr(removal, "MAX_THREADS", 1)

    assert "at most 1 threads" in boss.post(THREADS, {**SELECTED, "post": "yes"}, follow=True).text
    assert Thread.objects.count() == 3
