"""A site's hook fails closed, however it is written."""

from functools import wraps

import pytest

from conversation_kit.assistants import Budget
from tests.accounts.models import Account, ToolRun
from tests.support import agents
from tests.support.agents import call, script


def decorated(hook):
    @wraps(hook)
    def ordinary(*args):
        return hook(*args)

    return ordinary


@decorated
async def no(*args):
    return False


def broken(*args):
    raise LookupError


@decorated
async def nothing_left(*args):
    return [Budget(period="day", tokens=0)]


@decorated
async def by_header(request):
    return await Account.objects.filter(email=request.headers.get("X-User")).afirst()


@pytest.mark.parametrize(
    ("name", "hook", "code"),
    [
        ("can_chat", no, "forbidden"),
        ("can_chat", broken, "unavailable"),
        ("get_budgets", nothing_left, "over_budget"),
        ("get_budgets", broken, "unavailable"),
    ],
)
async def test_a_prompt_is_refused(connect, monkeypatch, name, hook, code):
    monkeypatch.setattr(agents.Scripted, name, hook)

    assert (await (await connect()).ask("Hello"))[-1]["code"] == code
    assert agents.requests == []


@pytest.mark.parametrize(("hook", "code"), [(no, "forbidden"), (broken, "unavailable")])
async def test_an_approval_is_refused(connect, monkeypatch, hook, code):
    socket = await connect()
    [interrupt] = (await socket.ask(script(call("refund", label="a"))))[-1]["outcome"]["interrupts"]
    monkeypatch.setattr(agents.Scripted, "can_approve", hook)

    assert (await socket.answer(interrupt, approved=True))[-1]["code"] == code
    assert not await ToolRun.objects.aexists()


async def test_a_sign_in_hook_is_awaited(connect, settings, user):
    settings.CONVERSATION_KIT_AUTHENTICATE = f"{__name__}.by_header"

    assert await (await connect(who=None, headers={"X-User": user.email})).quiet()
    assert await (await connect(who=None, join=False)).close_code() == 4401
