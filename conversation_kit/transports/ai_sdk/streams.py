"""An answer as one stream: through any retries, and ending in what is stored."""

from typing import Any

from conversation_kit import runs
from conversation_kit.broadcast.events import Outcome, rendered
from conversation_kit.broadcast.log import RunLog
from conversation_kit.history import endings
from conversation_kit.models import Run
from conversation_kit.requests import RunRequest
from conversation_kit.transports.sse import Batches

from . import encoder, messages
from .encoder import Answer, Chunk
from .messages import Turn


class View:
    """The thread's newest turns, and the run that follows them if one is live."""

    def __init__(self, snapshot: runs.Snapshot, log: RunLog | None) -> None:
        self.snapshot, self.log = snapshot, log
        self.asked = log.prompt if log else None
        self.turns = messages.turns_in([*snapshot.page.entries, *filter(None, [self.asked])])

    @classmethod
    async def of(cls, watcher: runs.Watcher) -> "View":
        snapshot = await watcher.snapshot(messages.whole_turns)
        return cls(snapshot, watcher.logs[0] if snapshot.live else None)

    def listing(self) -> dict[str, Any]:
        shown = self.snapshot
        return messages.listing(shown.thread_id, shown.page, shown.paused_on, self.asked)


async def run(runner: runs.Runner, request: RunRequest) -> Batches:
    """Yield the answer that a request has just started, or gone on with."""
    turn = Turn(runner.log.prompt)
    if not turn.question:
        turn = messages.turns_in(messages.whole_turns(runner.claim.past).entries)[-1]
    answer = Answer(request.thread_id, turn.id)
    answer.go_on_from(turn.said)
    yield [answer.start()]
    async for chunks in _follow(runner.log, answer, request):
        yield chunks


async def rejoin(request: RunRequest) -> Batches:
    """Yield the live answer from its first word, or nothing."""
    with runs.get_hub().watch(request.thread_id, request.identity) as watcher:
        view = await View.of(watcher)
        if view.log:
            answer = Answer(request.thread_id, view.turns[-1].id)
            yield [answer.start(), *answer.stored(view.turns[-1].said)]
            async for chunks in _follow(view.log, answer, request):
                yield chunks


async def _follow(log: RunLog, answer: Answer, request: RunRequest) -> Batches:
    async for events in log.follow():
        yield answer.live(await rendered(events))
    assert log.outcome
    if log.diverged or answer.changed_earlier:
        async for chunks in _redraw(log.outcome, answer.question_id, request):
            yield chunks
    else:
        ending = _ending(log.outcome)
        yield [
            *answer.waiting(log.outcome.open_calls),
            answer.finish(*ending),
            *_error(ending[1], log.outcome),
        ]


async def _redraw(ended: Outcome, question_id: str, request: RunRequest) -> Batches:
    # Not ``Hub.watch``, which would count the stream against its owner's limit again.
    with runs.get_hub().broadcaster.watch(request.thread_id, request.identity) as watcher:
        view = await View.of(watcher)
        turn = next((turn for turn in view.turns if turn.id == question_id), Turn())
        answer = Answer(request.thread_id, question_id)
        yield [{"type": "reset-step"}, *answer.stored(turn.said)]
        if ended.will_retry and view.log and turn is view.turns[-1]:
            async for chunks in _follow(view.log, answer, request):
                yield chunks
            return
        ending = turn.ending if ended.will_retry else _ending(ended)
        # The thread comes after the last chunk that changes the message, or that would undo it.
        yield [
            *answer.waiting(view.snapshot.paused_on),
            answer.finish(*ending),
            encoder.passing("thread", view.listing()),
            *_error(ending[1], ended),
        ]


def _ending(ended: Outcome) -> tuple[str, str, str]:
    if ended.cause or ended.status == Run.Status.STOPPED:
        return ended.status.value, ended.cause, ended.message
    return "truncated" if ended.truncated else "", "", ""


def _error(cause: str, ended: Outcome) -> list[Chunk]:
    """The client reads nothing after this."""
    return [encoder.error(ended.message or endings.message_for(cause))] if cause else []
