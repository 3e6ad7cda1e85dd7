import pytest
from asgiref.sync import sync_to_async
from django.core.files.base import ContentFile
from pydantic_ai.messages import BinaryContent

from conversation_kit.models import Attachment, Thread
from tests.support import agents
from tests.support.samples import pdf
from tests.support.staffing import PNG, add_upload, save_thread, signed_in, staff_with
from tests.support.stored import parts_of, stored_messages


def upload(client, data, name="file"):
    return client.post("/chat/attachments/", {"file": ContentFile(data, name=name)})


@pytest.mark.parametrize(
    ("data", "served_as"),
    [
        (PNG, "image/png"),
        (pdf(), "application/pdf"),
        (b"<svg onload=alert(1)>", "text/plain; charset=utf-8"),
        ("\ufeffcafé\r\n".encode(), "text/plain; charset=utf-8"),
    ],
)
def test_the_bytes_decide_the_type_and_nothing_is_active(user, data, served_as):
    client = signed_in(user)

    response = client.get(upload(client, data, 'pa"ge.html').json()["url"])

    assert (response.content, response["Content-Type"]) == (data, served_as)
    assert response["Content-Security-Policy"].startswith("sandbox")
    assert response["Content-Disposition"].startswith("inline" if data == PNG else "attachment")


@pytest.mark.parametrize(
    ("data", "status"), [(b"", 400), (b"x" * 101, 413), (b"MZ\0", 415), (b"%PDF-1.7", 400)]
)
def test_a_wrong_file_leaves_nothing(user, settings, data, status):
    settings.CONVERSATION_KIT_MAX_ATTACHMENT_BYTES = 100

    assert upload(signed_in(user), data).status_code == status
    assert not Attachment.objects.exists()
    assert not settings.MEDIA_ROOT.exists()


def test_only_the_owner_and_permitted_staff_fetch_a_file(user, stranger):
    url = f"/chat/attachments/{add_upload(user, thread=save_thread('t', [], user)).pk}/"
    clients = [signed_in(user), staff_with("read_thread"), staff_with("view_thread")]

    assert [c.get(url).status_code for c in [*clients, signed_in(stranger)]] == [200, 200, 404, 404]
    assert clients[0].delete(url).status_code == 404


def test_uploads_are_rate_limited(user, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = settings.CONVERSATION_KIT_MAX_ATTACHMENTS = 2
    client = signed_in(user)

    assert [upload(client, b"x").status_code for _ in range(3)] == [201, 201, 429]
    assert len(list(settings.MEDIA_ROOT.glob("*/*"))) == 2


async def test_the_model_gets_bytes_and_the_record_a_reference(connect, user, settings):
    picture = await sync_to_async(add_upload)(user, PNG, "a.png", "image/png")
    notes = await sync_to_async(add_upload)(user, b"\xef\xbb\xbfSome notes")
    socket = await connect()

    await socket.ask("Look", attachments=[str(picture.pk), str(notes.pk)])
    await socket.ask("And again")

    sent = parts_of(agents.requests[-1], "user-prompt")[0].content
    assert [item.media_type for item in sent if isinstance(item, BinaryContent)] == ["image/png"]
    assert "Some notes" in sent
    stored = parts_of(await stored_messages(), "user-prompt")[0].content
    assert [item.content for item in stored[1:]] == [
        "[Attached file: a.png]",
        "[Attached file: notes.txt]",
    ]
    await Thread.objects.all().adelete()
    assert list(settings.MEDIA_ROOT.glob("*/*")) == []


async def test_someone_elses_upload_cannot_be_sent(connect, stranger):
    theirs = await sync_to_async(add_upload)(stranger)

    [refusal] = await (await connect()).ask("Read it", attachments=[str(theirs.pk)])

    assert refusal["code"] == "invalid"
    assert not await Thread.objects.aexists()
