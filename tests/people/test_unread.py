import pytest
from asgiref.sync import sync_to_async

from conversation_kit import chat
from tests.support.staffing import signed_in


@pytest.fixture
def unread(user):
    def listed():
        threads = signed_in(user).get("/chat/threads/?unread=1").json()["threads"]
        return [thread["id"] for thread in threads if thread["unread"]]

    return sync_to_async(listed)


async def test_what_arrives_is_unread_until_a_client_has_shown_it(connect, user, unread):
    socket = await connect()
    await chat.apost("other", "Shipped", user=user)
    await socket.ask("Hi")
    assert await unread() == ["t", "other"]

    await socket.send({"type": "read"})
    assert await socket.quiet()
    assert await unread() == ["other"]

    await chat.ahand_over("t")
    await socket.until("handover")
    await socket.ask("My own words")
    assert await unread() == ["other"]
