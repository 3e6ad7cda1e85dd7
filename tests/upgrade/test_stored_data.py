"""What the release stored opens whole, and goes on."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from asgiref.sync import sync_to_async
from django.db.models.functions import Now

from conversation_kit import chat, usage
from conversation_kit.exceptions import ThreadNotFound
from conversation_kit.history import marks, steps
from conversation_kit.models import ArchivedTurn, PendingWork, Run
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.sockets import text_of
from tests.support.staffing import PNG, THREADS, command, signed_in
from tests.support.stored import eventually, is_idle, parts_of, stored_messages, words_of
from tests.upgrade import RELEASED, warehouse
from tests.upgrade.record import CENTURY


def without_additions(now, then):
    """Leave out the keys that the release did not have, since adding one breaks nobody."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_additions(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [without_additions(*pair) for pair in zip(now, then, strict=True)]
    return now


def threads_in(export):
    return {(line := json.loads(raw))["id"]: line for raw in export.read_bytes().splitlines()}


@pytest.fixture
def customer(shown):
    return {"Cookie": shown["cookies"]["customer"]}


@pytest.fixture
def get(client, customer):
    client.cookies.load(customer["Cookie"])
    return sync_to_async(lambda path: client.get(f"/chat/{path}"))


async def tools_run():
    return sorted([run.label async for run in ToolRun.objects.all()])


async def test_the_owner_sees_what_they_saw_and_goes_on(upgraded, shown, customer, connect, get):
    for thread_id, then in shown["settled"].items():
        socket = await connect(thread_id, headers=customer)
        ratings = (await get(f"threads/{thread_id}/messages/")).json()["ratings"]
        assert without_additions({"frame": socket.thread, "ratings": ratings}, then) == then

        before = words_of(await stored_messages(thread_id))
        await chat.ahand_back(thread_id)
        assert text_of(await socket.ask("And now?")) == "You said: And now?"
        assert words_of(await stored_messages(thread_id))[:-2] == before

    _, notes, picture = shown["settled"]["files"]["frame"]["messages"][0]["content"]
    for file, data in [(notes, "café\n".encode()), (picture, PNG)]:
        assert (await get(file["source"]["value"].removeprefix("/chat/"))).getvalue() == data
    await chat.aask("files", "Once more")
    sent = parts_of(agents.requests[-1], "user-prompt")[0].content
    assert "café" in str(sent) and any(getattr(item, "is_image", False) for item in sent)

    resent = await (await connect("tools", headers=customer)).ask("Again", runId="first")
    assert resent[-1]["code"] == "duplicate"
    guest = {"Cookie": shown["cookies"]["guest"]}
    assert len((await connect("guest", headers=guest)).thread["messages"]) == 2


async def test_open_calls_can_be_answered(upgraded, shown, customer, user, connect):
    before = await tools_run()
    socket = await connect("open", headers=customer)
    [late] = shown["settled"]["half-decided"]["frame"]["interrupts"]
    [deferred] = parts_of(await stored_messages("deferred"), "tool-call")

    assert "refunded 7" in str(await socket.answer(socket.thread["interrupts"][0], approved=True))
    assert (await chat.adeny("half-decided", late["id"], by=user)).outcome == "success"
    assert (await chat.aresolve("deferred", deferred.tool_call_id, "Four")).outcome == "success"

    assert await tools_run() == sorted([*before, "open", "edited"])
    assert parts_of(await stored_messages("deferred"), "tool-return")[0].content == "Four"


async def test_runs_left_live_end_as_the_release_would_have_ended_them(migrated, shown, connect):
    before = await tools_run()
    await Run.objects.filter(live=True).aupdate(heartbeat_at=Now() - timedelta(minutes=5))
    for thread_id in shown["recovered"]:
        await connect(thread_id)
    await eventually(lambda: not Run.objects.filter(live=True).exists())

    for thread_id, then in shown["recovered"].items():
        socket = await connect(thread_id)
        if thread_id == "live-edit":  # The release let a cut edit replace the turn.
            assert socket.thread["messages"][0]["content"] == "The first wording"
            assert "Anew" in (await ArchivedTurn.objects.aget(thread=thread_id)).messages
        else:
            assert without_additions(socket.thread, then["frame"]) == then["frame"]
        assert text_of(await socket.ask("And now?")) == "You said: And now?"
    assert await Run.objects.filter(status="interrupted").acount() == len(shown["recovered"])
    assert await tools_run() == before


async def test_a_run_that_an_old_process_still_holds_can_be_watched(migrated, connect):
    held = Run.objects.filter(thread="live-tools", live=True)
    await held.aupdate(heartbeat_at=Now())
    socket = await connect("live-tools")

    frames = await socket.ask("Too soon")
    assert frames[-1]["code"] == "busy"

    await held.aupdate(heartbeat_at=Now() - timedelta(hours=1))
    frames += await socket.until()
    assert (text_of(frames), frames[-1]["code"]) == ("Recording", "interrupted")
    assert "recorded done" in [frame.get("content") for frame in frames]


def test_staff_read_find_and_export_everything(migrated, release, shown, staff, tmp_path):
    admin, then = signed_in(staff), threads_in(release / "export.jsonl")
    command("export_threads", "--output", tmp_path / "export.jsonl")
    now = threads_in(tmp_path / "export.jsonl")

    for thread_id in [*shown["settled"], "guest"]:
        expected = then[thread_id] | {"version": now[thread_id]["version"]}
        expected.pop("spends", None)  # Now with the runs' own usage: see test_old_figures.
        assert without_additions(now[thread_id], expected) == expected
    pages = {name: admin.get(f"{THREADS}{name}/change/", follow=True) for name in then}
    assert {page.status_code for page in pages.values()} == {200}
    assert "Misspelt teapto" in pages["rated"].text and "Not what I meant" in pages["rated"].text
    assert "private result" in pages["tools"].text and "the cause" in pages["cut-short"].text
    found = admin.get(THREADS, {"q": "Mended teapot"}).context["cl"].result_list
    assert [thread.pk for thread in found] == ["rated"]


async def test_a_deleted_thread_stays_deleted(migrated, user, hub, settings):
    settings.CONVERSATION_KIT_DELETED_ID_SECONDS = CENTURY

    with pytest.raises(ThreadNotFound):
        await chat.aask("deleted", "Anyone?", user=user)


@pytest.mark.parametrize("release", [RELEASED / "0002"])
async def test_work_that_waited_is_done_in_order(upgraded, connect, monkeypatch, request):
    monkeypatch.setattr(warehouse, "is_upgraded", True)
    before = await tools_run()
    await PendingWork.objects.aupdate(due_at=Now())

    await connect("waiting")

    await eventually(is_idle)
    _, *words = words_of(messages := await stored_messages("waiting"))
    # An export keeps no live run's request, so there the retry ends as after a crash.
    retried = ["It is in stock."] if "migrated" in request.node.name else []
    queued = words.pop(-4)
    assert (queued[0], words) == (
        "Queued",
        ["Asking", *retried, "Posted", "You said: Queued", "Submitted", "You said: Submitted"],
    )
    assert "Two teapots" in str(agents.requests[-1])
    assert [steps.results_in([m])[0].content for m in messages if marks(m).get("lasting")] == [
        "written off"
    ]
    assert await tools_run() == before
    assert (await sync_to_async(usage.totals)("model"))["embedder"].cost == Decimal("0.25")
