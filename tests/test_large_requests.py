"""A request with very many items is refused before they are validated, on every transport."""

import json
import tracemalloc

import pytest

from conversation_kit.models import Thread
from tests.support.floods import FLOODS, FULL_FORM
from tests.support.http import Stream, post
from tests.support.sockets import text_of


@pytest.mark.parametrize("name", FLOODS)
async def test_a_flood_of_wrong_items_is_refused_in_little_memory(
    name, user, connect, async_client
):
    url, body = FLOODS[name]
    text = json.dumps(body, separators=(",", ":"))
    await async_client.aforce_login(user)
    socket = await connect()
    await post(async_client, {}, url)  # The first request imports the views.

    tracemalloc.start()
    try:
        answers = [(await post(async_client, text.encode(), url)).json()]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    if "ag-ui" in url:
        await socket.send(text)
        answers.append(await socket.receive())

    assert {answer["code"] for answer in answers} <= {"too_large", "invalid"}
    assert peak < 50_000_000
    assert not await Thread.objects.aexists()


async def test_a_long_chat_with_a_long_table_still_goes_on(user, connect, async_client):
    await (await connect()).ask("First")
    said = [{"id": str(n), "role": "user", "content": "Again"} for n in range(10_000)]
    body = {**FULL_FORM, "messages": said, "state": {"content": list(range(50_000))}}
    await async_client.aforce_login(user)

    assert text_of(await Stream(await post(async_client, body)).until()) == "You said: Again"


async def test_a_wrong_message_in_a_history_is_named_by_its_place(connect):
    socket = await connect()
    good = {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Hi"}]}

    await socket.send({"prompt": "Hi", "history": [good, good, {"kind": "request"}]})

    assert "at 2.request.parts" in (await socket.receive())["message"]
