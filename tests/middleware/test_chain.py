from dataclasses import replace

import pytest

from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused
from conversation_kit.models import Thread
from tests.support.sockets import text_of


def moderation(get_response):
    async def middleware(request):
        if "rude" in request.prompt:
            raise Refused("moderated", "Please keep it civil.")
        if "crash" in request.prompt:
            raise RuntimeError("secret detail")
        return await get_response(replace(request, prompt=request.prompt.replace("4111", "****")))

    return middleware


@pytest.fixture(autouse=True)
def _moderated(settings):
    settings.CONVERSATION_KIT_MIDDLEWARE = [*conf.MIDDLEWARE, f"{__name__}.moderation"]


async def test_a_hosts_middleware_refuses(connect):
    assert await (await connect()).ask("rude", runId="r") == [
        {"type": "refused", "code": "moderated", "message": "Please keep it civil.", "runId": "r"}
    ]
    assert not await Thread.objects.aexists()


async def test_a_hosts_middleware_changes_the_prompt(connect):
    frames = await (await connect()).ask("card 4111")

    assert text_of(frames) == "You said: card ****"
    thread = await Thread.objects.aget()
    assert "card 4111" not in thread.title + thread.conversation


async def test_a_fault_in_middleware_fails_closed(connect, caplog):
    socket = await connect()
    [refusal] = await socket.ask("crash")

    assert refusal["code"] == "unavailable"
    assert "secret detail" in caplog.text
    assert "secret" not in refusal["message"]
    assert text_of(await socket.ask("hi")) == "You said: hi"
