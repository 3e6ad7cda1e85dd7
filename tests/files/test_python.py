"""Files that the site's own code sends with a prompt."""

import pytest
from django.core.files.base import ContentFile

from conversation_kit import chat
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.models import Attachment
from tests.support import agents
from tests.support.samples import LOCKED_WORKBOOK, workbook
from tests.support.staffing import save_thread
from tests.support.stored import parts_of


def note():
    return ContentFile("£38".encode("utf-16"), name="a.txt")


def sent():
    return parts_of(agents.requests[-1], "user-prompt")[-1].content


def test_ask_takes_files_for_the_threads_owner(customer, user):
    chat.ask("t", "Hello", user=user)
    (read := note()).read()

    chat.ask("t", "Look", files=[read, ContentFile(workbook(A=[[1]]), name="b.xlsx")])

    assert sent()[::2] == ["Look", "£38", "# Sheet: A\n1\n"]
    copy = Attachment.objects.get(name="a.txt")
    assert customer.client.get(f"/chat/attachments/{copy.pk}/").content.decode("utf-16") == "£38"


def test_a_models_file_is_a_whole_prompt_on_a_thread_without_an_owner(transactional_db):
    chat.ask("t", "Look", files=[note()])

    list(chat.stream("other", "", files=[Attachment.objects.get().file]))

    assert sent()[1:] == ["£38"]


async def test_the_async_forms(user):
    await chat.aask("t", "One", user=user, files=[note()])
    assert sent()[::2] == ["One", "£38"]

    [_ async for _ in chat.astream("t", "Two", files=[note()])]
    assert sent()[::2] == ["Two", "£38"]


def test_a_refusal_leaves_no_file(user, settings):
    save_thread("theirs", [], None)
    locked = ContentFile(LOCKED_WORKBOOK, name="pay.xlsx")

    with pytest.raises(Refused, match=r"pay\.xlsx: The file is locked"):
        chat.ask("t", "Look", user=user, files=[note(), locked])
    with pytest.raises(ThreadNotFound):
        chat.ask("theirs", "Look", user=user, files=[note()])
    with pytest.raises(TypeError, match="a list of"):
        chat.ask("t", "Look", user=user, files=note())

    assert not Attachment.objects.exists()
    assert list(settings.MEDIA_ROOT.glob("*/*")) == []
