"""All that an owner does works without a replica, however far behind it is."""

import threading

import pytest
from django.conf import settings as django_settings
from django.core.checks import run_checks

from conversation_kit.erasure import erase
from conversation_kit.models import Attachment, Feedback, Thread
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.agents import call, script
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.sockets import types_of
from tests.support.staffing import eventful_thread, signed_in
from tests.support.stored import eventually


@pytest.fixture
def no_replica(settings, transactional_db):
    """The router names a database that is not there, so any read of it raises."""
    settings.DATABASE_ROUTERS = ["tests.support.routers.Replicated"]


async def test_two_tabs_approve_once(no_replica, connect, hub, monkeypatch):
    tabs = [await connect(), await connect()]
    frames = await tabs[0].ask(script(call("refund", label="a")), runId="first")
    await tabs[1].until()
    [interrupt] = frames[-1]["outcome"]["interrupts"]
    asked, both = [], threading.Barrier(2, timeout=30)

    def can_approve(*args):  # Each tab has seen the approval open before either goes on.
        asked.append(args)
        return len(asked) > 2 or both.wait() >= 0

    monkeypatch.setattr(agents.Scripted, "can_approve", can_approve)
    entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}
    for tab in tabs:
        await tab.send({"resume": [entry]})
        await tab.send({"type": "ping"})
    frames = [frame for tab in tabs for frame in await tab.until("pong")]
    await eventually(lambda: not hub.runners)

    assert types_of(frames).count("refused") == 1
    assert await ToolRun.objects.acount() == 1
    assert (await (await connect()).ask("Again", runId="first"))[-1]["code"] == "duplicate"


def test_the_pages_routes(no_replica, user, staff):
    eventful_thread(user, staff)
    owner = signed_in(user)
    upload = Attachment.objects.get(thread="t")
    for path in ["threads/", "threads/t/messages/", "threads/t/download.md"]:
        assert b"marker" in owner.get(f"/chat/{path}").content
    assert owner.get(f"/chat/attachments/{upload.pk}/").content == b"marker in a file"
    assert Feedback.objects.get().thread.title.startswith("marker")
    assert Thread.objects.defer("conversation").get().conversation
    assert erase(user) == 1


def test_a_check_names_tables_that_are_apart_from_the_users(settings, monkeypatch):
    monkeypatch.setitem(
        django_settings.DATABASES, "chat", django_settings.DATABASES["default"] | {"NAME": "chat"}
    )
    settings.DATABASE_ROUTERS = ["tests.support.routers.Apart"]

    [problem] = [found for found in run_checks(tags=["conversation_kit"]) if found.is_serious()]

    assert problem.id == "conversation_kit.E010"
    assert "'chat'" in problem.msg
