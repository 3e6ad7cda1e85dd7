"""Chatting about something, and losing it."""

import pytest
from asgiref.sync import sync_to_async
from django.db import transaction

from conversation_kit import chat
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.models import PendingWork, Run, Thread
from tests.accounts.models import ToolRun
from tests.helpdesk.models import Organization
from tests.support import agents
from tests.support.agents import call, hold, say, script
from tests.support.http import Stream, post
from tests.support.sockets import text_of
from tests.support.staffing import save_thread, signed_in, turn
from tests.support.stored import eventually


async def leave(side):
    await side.row.members.aremove(side.customer)


async def test_a_thread_keeps_its_subject_and_hooks_get_the_object(acme, connect, monkeypatch):
    seen = []
    monkeypatch.setattr(agents.under_test, "get_deps", lambda _, r: seen.append(r.subject))
    other = await acme.row.ticket_set.acreate()

    await (await connect(query=f"subject={acme.ticket.pk.hex}")).ask("One")
    await (await connect()).ask("Two")
    await chat.aask("t", "Three")

    assert seen == [acme.ticket] * 3
    assert await (await connect(query=f"subject={other.pk}", join=False)).close_code() == 4404
    with pytest.raises(ThreadNotFound):
        await chat.aask("t", "Four", subject=other)


@pytest.mark.parametrize("key", ["7", "%00", "x" * 300, "%ED%A0%80"])
async def test_a_key_of_the_wrong_kind_is_a_missing_thread(acme, connect, key):
    assert await (await connect(query=f"subject={key}", join=False)).close_code() == 4404


async def test_a_new_thread_needs_one_and_an_older_thread_does_not(acme, connect):
    await sync_to_async(save_thread)("old", turn("Hi"), acme.customer)

    [refusal] = await (await connect("new")).ask("Hi")

    assert (refusal["code"], "needs a subject" in refusal["message"]) == ("invalid", True)
    with pytest.raises(Refused, match="needs a subject"):
        await chat.asubmit("new", "Hi", user=acme.customer)
    for query in ["", f"subject={acme.ticket.pk}"]:
        assert text_of(await (await connect("old", query=query)).ask("Hi")) == "You said: Hi"
    assert [(t.pk, t.subject_id) async for t in Thread.objects.all()] == [("old", None)]


async def test_another_models_object_with_the_same_key_is_not_it(acme, hub, monkeypatch):
    async def organizations(self, user):
        return Organization.objects.order_by("pk")[:5]

    monkeypatch.setattr(agents.under_test, "get_subjects", organizations)
    namesake = await ToolRun.objects.acreate(pk=acme.row.pk)

    await chat.aask("t", "Hi", user=acme.customer, subject=acme.row)
    for thread_id in ["t", "u"]:
        with pytest.raises(ThreadNotFound):
            await chat.aask(thread_id, "Hi", user=acme.customer, subject=namesake)


@pytest.mark.parametrize("how", ["leaving", "the hook returns None"])
async def test_an_open_socket_is_closed(acme, connect, use_agent, how):
    asking = await connect(query=f"subject={acme.ticket.pk}")
    await asking.ask("Hi")
    idle = await connect()
    await leave(acme) if how == "leaving" else use_agent(agents.Scripted)

    await asking.send({"prompt": "Again"})

    assert await asking.close_code() == 4404
    assert await (await connect(join=False)).close_code() == 4404
    if how == "leaving":
        await idle.send({"type": "ping"})
        assert await idle.close_code() == 4404


async def test_listeners_stop_hearing_and_a_waiting_prompt_is_not_answered(
    acme, connect, async_client, gate, monkeypatch
):
    monkeypatch.setattr("conversation_kit.transports.sign_in.RECHECK_SECONDS", 0.05)
    socket = await connect(query=f"subject={acme.ticket.pk}")
    await socket.send({"prompt": script(say("Before"), hold(gate), say("After"))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    await socket.send({"prompt": "Waiting", "ifBusy": "queue"})
    await socket.until("queued")
    await chat.asubmit("t", "Submitted")
    await async_client.aforce_login(acme.customer)
    stream = Stream(await post(async_client, {"threadId": "t", "runId": "r", "messages": []}))

    await leave(acme)

    assert (await stream.until())[-1]["code"] == "not_found"
    gate.touch()
    assert await socket.close_code() == 4404
    await eventually(lambda: Run.objects.filter(error_code="forbidden").count() == 2)
    assert len(agents.requests) == 1 and not await PendingWork.objects.aexists()


async def test_nobody_approves_for_an_owner_who_has_lost_it(acme, hub):
    asked = script(call("refund", label="r"))
    [open_call] = (await chat.aask("t", asked, user=acme.customer, subject=acme.ticket)).interrupts
    await leave(acme)

    with pytest.raises(ThreadNotFound):
        await chat.aapprove("t", open_call.id, by=acme.customer)
    with pytest.raises(Refused, match="no longer has access"):
        await chat.aapprove("t", open_call.id, by=acme.staff)
    await acme.row.members.aadd(acme.customer)
    await chat.aapprove("t", open_call.id, by=acme.staff)
    assert await ToolRun.objects.acount() == 1


def test_a_prompt_is_submitted_in_the_transaction_that_makes_its_subject(acme):
    with transaction.atomic():
        ticket = acme.row.ticket_set.create()
        chat.submit("t", "Hi", user=acme.customer, subject=ticket)

    assert Thread.objects.get().subject == ticket


def test_lists_and_options_follow_the_subject(acme, monkeypatch):
    monkeypatch.setattr(agents.under_test, "get_starters", lambda _, user, t: [f"Fix {t}"])
    client, other = signed_in(acme.customer), acme.row.ticket_set.create()
    for name, subject in {"mine": acme.ticket, "other": other, "old": None}.items():
        save_thread(name, turn("Hi"), acme.customer, subject=subject)

    def listed(**query):
        return {thread["id"] for thread in client.get("/chat/threads/", query).json()["threads"]}

    assert listed(subject=acme.ticket.pk) == {"mine"}
    assert listed() == listed(q="hi") == {"mine", "other", "old"}
    options = client.get("/chat/options/", {"subject": acme.ticket.pk}).json()
    assert (options["starters"], options["needsSubject"]) == (["Fix The printer at acme"], False)
    assert client.get("/chat/options/").json()["needsSubject"]
    acme.row.members.clear()
    assert listed() == listed(q="hi") == {"old"}
