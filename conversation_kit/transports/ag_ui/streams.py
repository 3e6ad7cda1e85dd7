"""One run as a stream of its own, for clients that know AG-UI's events and no other frames."""

from collections.abc import AsyncGenerator

from conversation_kit import runs
from conversation_kit.access import policy
from conversation_kit.exceptions import ThreadNotFound
from conversation_kit.history import transcript
from conversation_kit.models import Approval
from conversation_kit.requests import RunRequest
from conversation_kit.runs import failures
from conversation_kit.runs.log import RunLog

from . import encoder
from .encoder import Event

Batches = AsyncGenerator[list[Event], None]


async def run(request: RunRequest) -> Batches:
    """Start a run, and yield its events."""
    runner = await runs.start(request)
    # The client has its own message for each result that it sent, and would add ours to it.
    calls = (c for c in runner.claim.calls if c.decision == Approval.Decision.ANSWERED)
    echoes = {call.tool_call_id for call in calls} & request.tool_results.keys()
    async for events in _follow(runner.log, request):
        yield [event for event in events if not _is_echo(event, echoes)]


async def rejoin(request: RunRequest) -> Batches:
    """Yield the thread's newest messages, inside its live run or else inside an empty one."""
    with runs.get_hub().watch(request.thread_id, request.identity) as watcher:
        snapshot = await anext(watcher.updates())
        assert isinstance(snapshot, runs.Snapshot)
        if not snapshot.live:
            yield [
                encoder.run_started(request.thread_id, request.run_id, None),
                _messages(snapshot.page, request.thread_id),
                encoder.run_finished(request.thread_id, request.run_id, snapshot.pending),
            ]
            return
        log = watcher.queue[0]
        started = log.since(0)[0]
        prompt = started["input"]["messages"]
        # The prompt moves to the snapshot, or clients would put it before the history.
        opening = {**started, "input": {**started["input"], "messages": []}}
        yield [opening, _messages(snapshot.page, request.thread_id, *prompt)]
        async for events in _follow(log, request, position=1):
            yield events


async def _follow(log: RunLog, request: RunRequest, position: int = 0) -> Batches:
    async for events in log.follow(position):
        if log.diverged and events[-1]["type"] in {"RUN_FINISHED", "RUN_ERROR"}:
            try:
                stored = await policy.open_thread(request.thread_id, request.identity)
            except ThreadNotFound:
                events[-1] = failures.error_event("deleted")
            else:
                events.insert(-1, _messages(transcript.page(stored.messages), request.thread_id))
        yield events


def _is_echo(event: Event, echoes: set[str]) -> bool:
    if event["type"] == "TOOL_CALL_START":  # A new call that reuses the id.
        echoes.discard(event["toolCallId"])
    return event["type"] == "TOOL_CALL_RESULT" and event["toolCallId"] in echoes


def _messages(page: transcript.Page, thread_id: str, *more: Event) -> Event:
    messages = [encoder.message(entry, thread_id) for entry in page.entries]
    return {"type": "MESSAGES_SNAPSHOT", "messages": [*messages, *more]}
