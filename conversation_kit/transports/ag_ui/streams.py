"""One run as a stream of its own, for clients that know AG-UI's events and no other frames."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from pydantic_ai.messages import ModelMessage

from conversation_kit import runs
from conversation_kit.access import policy
from conversation_kit.broadcast.events import Outcome, RunEnded, RunStarted, rendered
from conversation_kit.broadcast.log import RunLog
from conversation_kit.conf import conf
from conversation_kit.exceptions import ThreadNotFound
from conversation_kit.history import paging
from conversation_kit.history.transcript import Entry
from conversation_kit.models import Approval, Run
from conversation_kit.rendering import cards
from conversation_kit.requests import RunRequest

from . import encoder
from .encoder import Frame

Batches = AsyncGenerator[list[Frame], None]

#: About what a message takes beside its words.
ENTRY_BYTES = 100


async def run(runner: runs.Runner, request: RunRequest, held: int) -> Batches:
    """Yield the events of a run that has just started. Its client shows ``held`` questions."""
    # The client has its own message for each result that it sent, and would add ours to it.
    calls = (c for c in runner.claim.calls if c.decision == Approval.Decision.ANSWERED)
    echoes = {call.tool_call_id for call in calls} & request.tool_results.keys()
    async for frames in _follow(runner.log, request, held=held):
        yield [frame for frame in frames if not _is_echo(frame, echoes)]


async def rejoin(request: RunRequest) -> Batches:
    """Yield the thread's newest messages, inside its live run or else inside an empty one."""
    ids = request.thread_id, request.run_id
    with runs.get_hub().watch(request.thread_id, request.identity) as watcher:
        snapshot = await anext(watcher.updates())
        assert isinstance(snapshot, runs.Snapshot)
        if not snapshot.live:
            outcome = Outcome(status=Run.Status.FINISHED, open_calls=snapshot.paused_on)
            first, last = encoder.frames([RunStarted(*ids), RunEnded(*ids, outcome)])
            stored = _messages(request, *snapshot.page.entries)
            _note_interrupts(stored["messages"], last["outcome"].get("interrupts"))
            yield [first, stored, last]
            return
        log = watcher.logs[0]
        started = log.since(0)[0]
        assert isinstance(started, RunStarted)
        # The prompt moves to the snapshot, or clients would put it before the history.
        entries = [*snapshot.page.entries, *filter(None, [started.prompt])]
        yield [*encoder.frames([replace(started, prompt=None)]), _messages(request, *entries)]
        async for frames in _follow(log, request, position=1):
            yield frames


async def _follow(log: RunLog, request: RunRequest, position: int = 0, held: int = 0) -> Batches:
    async for events in log.follow(position):
        frames, last = encoder.frames(await rendered(events)), events[-1]
        # Between two attempts, the question is in neither run's stored messages.
        if isinstance(last, RunEnded) and log.diverged and not last.outcome.will_retry:
            try:
                stored = await policy.open_thread(request.thread_id, request.identity)
            except ThreadNotFound:
                frames[-1] = encoder.error("deleted")
            else:
                entries = await cards.arendered(_reaching_back(stored.messages, held))
                frames.insert(-1, _messages(request, *entries))
        yield frames


def _reaching_back(messages: Sequence[ModelMessage], questions: int) -> list[Entry]:
    """Return pages up to that many questions, since a client drops what a snapshot lacks."""
    page = paging.page(messages)
    entries = list(page.entries)
    room = 2 * conf.MAX_REQUEST_BYTES  # A client holds no more than it can send.
    while page.older and room > 0 and sum(e.kind == "user" for e in entries) < questions:
        page = paging.page(messages, page.older)
        entries[:0] = page.entries
        room -= sum(len(entry.text) + ENTRY_BYTES for entry in page.entries)
    return entries


def _note_interrupts(messages: list[Frame], interrupts: list[Frame] | None) -> None:
    """assistant-ui finds a loaded thread's open approvals only here, on its last answer."""
    if interrupts and (answers := [m for m in messages if m["role"] == "assistant"]):
        answers[-1].setdefault("metadata", {})["custom"] = {"agui": {"interrupts": interrupts}}


def _is_echo(frame: Frame, echoes: set[str]) -> bool:
    if frame["type"] == "TOOL_CALL_START":  # A new call that reuses the id.
        echoes.discard(frame["toolCallId"])
    return frame["type"] == "TOOL_CALL_RESULT" and frame["toolCallId"] in echoes


def _messages(request: RunRequest, *entries: Entry) -> Frame:
    return {"type": "MESSAGES_SNAPSHOT", "messages": encoder.messages(entries, request.thread_id)}
