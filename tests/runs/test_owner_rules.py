"""What a site keeps a thread's owner from doing."""

import base64

import pytest
from asgiref.sync import sync_to_async
from django.core.files.base import ContentFile

from conversation_kit.models import Thread
from tests.support.agents import Scripted
from tests.support.http import turn
from tests.support.staffing import PNG, THREADS, add_upload, save_thread, signed_in


class Strict(Scripted):
    allow_delete = allow_redo = allow_attachments = False


@pytest.fixture(autouse=True)
def _strict(use_agent):
    use_agent(Strict)


def test_the_owner_cannot_delete_or_upload_and_staff_can_delete(user, staff, settings):
    client = signed_in(user)
    save_thread("t", [], user)

    def upload(query=""):
        return client.post(f"/chat/attachments/{query}", {"file": ContentFile(b"a", "a.txt")})

    assert client.delete("/chat/threads/t/").status_code == upload().status_code == 403
    assert not client.get("/chat/threads/").json()["threads"][0]["allowDelete"]
    settings.CONVERSATION_KIT_AGENTS |= {"other": "tests.support.agents.Scripted"}
    for thread_id, allowed in {"t": False, "new": True}.items():
        options = client.get("/chat/options/", {"agent": "other", "thread": thread_id}).json()
        assert options["allowRedo"] == options["allowAttachments"] == allowed
    assert [upload(q).status_code for q in ["?agent=default", "?agent=other"]] == [403, 201]
    signed_in(staff).post(f"{THREADS}t/delete/", {"post": "yes"})
    assert not Thread.objects.exists()


async def test_no_form_of_request_redoes_or_attaches(user, connect):
    source = {"type": "data", "value": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    with_image = turn([{"type": "image", "source": source}])
    seeded = turn("Hi")
    seeded["messages"][:0] = [
        *with_image["messages"],
        {"id": "a", "role": "assistant", "content": "."},
    ]
    upload, socket = await sync_to_async(add_upload)(user), await connect()

    async def outcome(frame):
        await socket.send(frame)
        last = (await socket.until())[-1]
        return last.get("code", last["type"])

    for frame in [with_image, seeded, {"prompt": "Hi", "attachments": [str(upload.pk)]}]:
        assert await outcome(frame) == "forbidden"
    first = turn("Hi")
    assert await outcome(first) == "RUN_FINISHED"
    question = first["messages"][0]["id"]
    for frame in [
        {"replace": question},
        {"replace": question, "prompt": "B"},
        first | {"runId": "r"},
    ]:
        assert await outcome(frame) == "forbidden"
