"""What the other processes hear of runs."""

import asyncio
import os
import uuid

import pytest

from conversation_kit.broadcast.relay import Relay
from conversation_kit.concurrency.tasks import Background


@pytest.mark.skipif(not os.environ.get("REDIS_URL"), reason="needs Redis")
async def test_runs_that_come_together_share_a_notice(settings):
    settings.SECRET_KEY = uuid.uuid4().hex  # A group that no other test is in.
    background, heard = Background(), asyncio.Queue()
    here, there = Relay(background, print), Relay(background, heard.put_nowait)
    here.start()
    there.start()

    async def next_threads():
        while (notice := await heard.get())["kind"] != "runs":
            pass
        return sorted(notice["threads"])

    async with asyncio.timeout(20):
        while heard.empty():  # Until it has joined the group.
            here.send({"kind": "hello"})
            await asyncio.sleep(0.02)
        for thread_id in "aba":
            here.mention(thread_id)
        assert await next_threads() == ["a", "b"]
        here.mention("c")
        assert await next_threads() == ["c"]
    await background.close()
