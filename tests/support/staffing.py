"""Threads to look at, and staff to look at them."""

import base64
import re
from io import StringIO
from pathlib import Path

from asgiref.sync import async_to_sync
from django.contrib.auth.models import Permission
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.test import Client
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

from conversation_kit import chat, history
from conversation_kit.billing import recording
from conversation_kit.history import transcript
from conversation_kit.models import Attachment, Run, Thread
from conversation_kit.stores import get_store
from tests.accounts.models import Account, ToolRun
from tests.support.agents import call, fail, say, script, think

HISTORIES = sorted((Path(__file__).parents[1] / "histories").glob("*.json"))
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
THREADS = "/admin/conversation_kit/thread/"


def turn(question, answer="Noted."):
    return [ModelRequest([UserPromptPart(question)]), ModelResponse([TextPart(answer)])]


def save_thread(thread_id, conversation, owner=None, **fields):
    """Make a thread in the site's store, from messages or from text."""
    thread = Thread.objects.create(pk=thread_id, owner=owner, **fields)
    text = conversation if isinstance(conversation, str) else history.dump(conversation)
    async_to_sync(get_store().save)(thread_id, text)
    Thread.objects.filter(pk=thread_id).update(updated_at=thread.updated_at)
    return thread


def load_text(thread_id):
    return async_to_sync(get_store().load)(thread_id)


def add_run(thread, **fields):
    defaults = {"client_id": f"r{Run.objects.count()}", "agent": "default", "status": "finished"}
    run = Run.objects.create(thread=thread, **defaults | fields)
    if run.kind == Run.Kind.ANSWER:
        figures = {name: getattr(run, name) for name in ["model", *recording.TOKENS, "cost"]}
        recording.enter(run, [recording.Use(**figures)], again=False)
    return run


def add_upload(owner, data=b"some bytes", name="notes.txt", media_type="text/plain", **fields):
    file = ContentFile(data, name=name)
    return Attachment.objects.create(
        owner=owner, name=name, media_type=media_type, size=len(data), file=file, **fields
    )


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


def staff_with(*codenames):
    member = Account.objects.create(email=f"{'.'.join(codenames)}@staff.test", is_staff=True)
    member.user_permissions.set([Permission.objects.get(codename=name) for name in codenames])
    return signed_in(member)


def reads_conversations(queries):
    column = re.compile(r"[\"`](conversation|messages)[\"`]")
    return any(column.search(query["sql"]) for query in queries)


def command(*arguments):
    """Run a management command, and return what it printed."""
    output = StringIO()
    call_command(*map(str, arguments), stdout=output, stderr=output)
    return output.getvalue()


def eventful_thread(user, staff, marker="marker", thread_id="t"):
    """Use a thread in every way that stores words, with ``marker`` in each of them."""
    owner = signed_in(user)

    def send(**frame):
        frame = {"threadId": thread_id, **frame}
        response = owner.post("/chat/ag-ui/", frame, content_type="application/json")
        assert response.status_code == 200, response.content
        return list(response.streaming_content)

    def upload():
        file = ContentFile(f"{marker} in a file".encode(), name=f"{marker}.txt")
        return owner.post("/chat/attachments/", {"file": file}).json()["id"]

    upload()
    send(prompt=f"{marker} in a title, café\u2028", attachments=[upload()], runId=marker)
    send(prompt=script(think(marker), say(marker), fail(marker)))
    send(replace=transcript.entries(chat.get_messages(thread_id))[2].id, prompt=marker)
    calls = [call("refund", label="a", amount=n) for n in [500, 600]]
    first, second = chat.ask(thread_id, script(say(marker), *calls)).interrupts
    chat.deny(thread_id, first.id, by=staff, reason=marker)
    chat.approve(thread_id, second.id, by=staff, arguments={"label": marker, "amount": 6})
    ToolRun.objects.filter(label=marker).update(label="b")  # The site's own data.
    answer = transcript.entries(chat.get_messages(thread_id))[1]
    verdict = {"rating": "down", "comment": marker}
    url = f"/chat/threads/{thread_id}/messages/{answer.id}/feedback/"
    assert owner.put(url, verdict, content_type="application/json").status_code == 204
    send(prompt=script(call("refund", label=marker)))
