"""Whoever is given a thread's words is named to the site, and staff to the admin's log."""

import pytest
from django.contrib.admin.models import LogEntry

from conversation_kit import chat, signals
from conversation_kit.history import transcript
from conversation_kit.models import Attachment
from tests.support.http import turn
from tests.support.staffing import THREADS, command, eventful_thread, signed_in, staff_with


@pytest.fixture
def readings():
    heard = []

    def receiver(thread_id, user, via, **kwargs):
        heard.append((thread_id, user, via))

    signals.thread_read.connect(receiver)
    yield heard
    signals.thread_read.disconnect(receiver)


def fetch(client, url, body=None):
    response = client.post(url, body, "application/json") if body else client.get(url)
    if response.streaming:
        list(response.streaming_content)
    return response.status_code


def test_every_route_names_the_owner_and_no_stranger(user, staff, stranger, readings):
    eventful_thread(user, staff)
    file = Attachment.objects.get(thread="t")
    entry = transcript.entries(chat.get_messages("t"))[1]
    call = file.thread.approvals.get(pending=True)
    said = [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]
    routes = [
        ("page", "/chat/threads/t/messages/"),
        ("page", f"/chat/threads/t/messages/{entry.id}/text/"),
        ("page", f"/chat/threads/t/approvals/{call.key}/"),
        ("page", "/chat/threads/?q=marker"),
        ("file", f"/chat/attachments/{file.pk}/"),
        ("download", "/chat/threads/t/download.md"),
        ("download", "/chat/threads/t/download.json"),
        ("ai_sdk", "/chat/ai-sdk/t/messages"),
        ("ai_sdk", "/chat/ai-sdk/", {"id": "t", "messages": said}),
        ("ag_ui", "/chat/ag-ui/", {"threadId": "t", "runId": "r", "messages": []}),
        ("ag_ui", "/chat/ag-ui/", turn("Hi")),
    ]
    owner, other = signed_in(user), signed_in(stranger)

    for via, *request in routes:
        readings.clear()
        fetch(other, *request)
        assert fetch(owner, *request) == 200
        assert readings == [("t", user, via)], request
    assert not LogEntry.objects.exists()


async def test_a_socket_is_named_once_there_is_something_to_read(user, connect, readings):
    first = await connect()
    assert readings == []

    await first.ask("One")
    await first.ask("Two")
    await connect()

    assert readings == [("t", user, "socket")] * 2


def test_an_export_names_each_thread(user, readings, tmp_path):
    for thread_id in "ab":
        chat.ask(thread_id, "Hi", user=user)

    command("export_threads", "--output", tmp_path / "all")

    assert readings == [("a", None, "export"), ("b", None, "export")]


def test_staff_are_logged_once_for_a_reading_and_only_if_they_get_words(user, staff, readings):
    eventful_thread(user, staff)
    file = Attachment.objects.get(thread="t")
    routes = [
        ("admin", f"{THREADS}t/change/", "Read the thread."),
        ("admin", "/admin/conversation_kit/ratedanswer/", "Read the thread."),
        ("admin", "/admin/conversation_kit/failedrun/", "Read the thread."),
        ("download", f"{THREADS}t/download.json", "Downloaded the thread."),
        ("file", f"/chat/attachments/{file.pk}/", "Opened a file."),
    ]
    reader, viewer = signed_in(staff), staff_with("view_thread")

    for via, url, message in routes:
        readings.clear()
        LogEntry.objects.all().delete()
        fetch(viewer, url)
        assert [fetch(reader, url), fetch(reader, url)] == [200, 200]
        assert readings == [("t", staff, via)] * 2
        logged = LogEntry.objects.values_list("user", "object_id", "object_repr", "change_message")
        assert list(logged) == [(staff.pk, "t", "t", message)]
    assert "Opened a file." in reader.get(f"{THREADS}t/history/").text
