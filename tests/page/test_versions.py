"""What an owner gets of the turns that a redo replaced."""

from asgiref.sync import sync_to_async

from conversation_kit.models import ArchivedTurn
from tests.support.agents import SYSTEM_PROMPT, call, fail, say, script
from tests.support.staffing import signed_in


async def redo(socket, question, **fields):
    await socket.send({"replace": question, **fields})
    return await asked(socket)


async def asked(socket):
    started = next(frame for frame in await socket.until() if frame["type"] == "RUN_STARTED")
    return started["input"]["messages"][0]["id"]


async def test_only_what_the_owner_saw_under_the_question_that_replaced_it(connect, user, stranger):
    socket = await connect()
    await socket.send({"prompt": (hidden := script(call("private"), call("redacted"), say("A")))})
    first = await asked(socket)
    await socket.send({"prompt": "two"})
    second = await redo(socket, await asked(socket), prompt="2")
    first = await redo(socket, await redo(socket, first, prompt="one"))
    await redo(socket, first, prompt=script(say("Never finished"), fail()))
    await socket.ask("later")

    @sync_to_async
    def get(path, who=user):
        return signed_in(who).get(f"/chat/threads/t/{path}")

    assert await ArchivedTurn.objects.acount() == 4
    assert (await get("versions/")).json() == {"counts": {first: 2}}
    oldest, newer = [await get(f"messages/{first}/versions/{number}/") for number in [1, 2]]
    said = [message["content"] for message in oldest.json()["messages"] if "content" in message]
    assert said == [hidden, "[REDACTED]", "A", "2", "You said: 2"]
    assert [m["content"] for m in newer.json()["messages"]] == ["one", "You said: one"]
    assert SYSTEM_PROMPT not in oldest.text
    assert (await get(f"messages/{second}/text/")).text == "2"
    for number, who in [(0, user), (3, user), (1, stranger)]:
        assert (await get(f"messages/{first}/versions/{number}/", who)).status_code == 404
    assert (await get("versions/", stranger)).status_code == 404
