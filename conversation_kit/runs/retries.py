"""Whether a run that was cut short gets another attempt, and what that attempt goes on from."""

import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from django.db.models.functions import Now
from pydantic_ai.messages import ModelMessage, ModelResponse, NativeToolCallPart

from conversation_kit import history
from conversation_kit.assistants import run_seconds
from conversation_kit.broadcast.checkpoints import OUTPUT, Checkpoint, Progress
from conversation_kit.conf import conf
from conversation_kit.history import steps
from conversation_kit.models import PendingWork, Run

from . import inputs

#: The pause after a first attempt that the provider failed. It doubles with each.
BACKOFF_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Retry:
    """The next attempt, not yet saved, and the messages that it leaves behind."""

    work: PendingWork
    abandoned: Sequence[ModelMessage]


def plan(
    run: Run,
    progress: Progress,
    pause: float,
    past: Sequence[ModelMessage],
    written: Sequence[ModelMessage],
) -> Retry | None:
    stored = inputs.load(run.input)
    if not (stored and stored.request.retry) or run.attempt > conf.MAX_RUN_RETRIES:
        return None
    late, written = steps.split_late(written)
    past = [*past, *late]
    kept = written[: _finished(written, progress)]
    abandoned = written[len(kept) :]
    if pause > run_seconds(run.agent) or not is_safe_to_repeat(past, kept, abandoned, progress):
        return None
    key, unanswered = uuid.uuid4(), history.unanswered_calls([*past, *kept])
    effects = {call.tool_call_id: progress.effect_of(call.tool_call_id) for call in unanswered}
    begun = {call: effect for call, effect in effects.items() if effect}
    attempt = PendingWork(
        thread_id=str(run.thread_id),
        kind=PendingWork.Kind.ATTEMPT,
        client_id=str(key),
        previous_id=run.pk,
        due_at=Now() + timedelta(seconds=pause),
        input=run.input,
        messages=history.dump([_handed_on(message, str(key)) for message in [*late, *kept]]),
        checkpoint=Checkpoint(Progress(begun=begun)).dump(),
    )
    return Retry(attempt, abandoned)


def is_safe_to_repeat(
    past: Sequence[ModelMessage],
    kept: Sequence[ModelMessage],
    abandoned: Sequence[ModelMessage],
    progress: Progress,
) -> bool:
    """Whether every call of unknown outcome is one that the site lets run again."""
    responses = [message for message in abandoned if isinstance(message, ModelResponse)]
    if any(isinstance(part, NativeToolCallPart) for m in responses for part in m.parts):
        return False  # The provider ran it, and nobody has said that it may again.
    unanswered = history.unanswered_calls([*past, *kept])
    if unanswered and not any(isinstance(message, ModelResponse) for message in kept):
        # What is left of a pause goes on by its decisions, and only if none of it has begun.
        return not any(progress.effect_of(c.tool_call_id) for c in unanswered)
    calls = [*unanswered, *(call for response in responses for call in response.tool_calls)]
    effects = {progress.effect_of(call.tool_call_id) for call in calls}
    return effects | {progress.effect_of(OUTPUT)} <= {None, "repeatable"}


def _finished(written: Sequence[ModelMessage], progress: Progress) -> int:
    """Count the messages up to the question, or to the last step after it that has begun."""
    start = next(history.prompts_newest_first(written), 0)
    responses = (n for n in range(start, len(written)) if isinstance(written[n], ModelResponse))
    end = next(responses, len(written))
    for step in steps.steps_in(written[start:]):
        calls = history.unanswered_calls(step)
        if step[1:] or any(progress.effect_of(call.tool_call_id) for call in calls):
            end = 1 + next(n for n, message in enumerate(written) if message is step[-1])
    return end


def _handed_on(message: ModelMessage, key: str) -> ModelMessage:
    if not message.run_id:  # Of a seed.
        return message
    return (
        replace(message, run_id=key) if history.prompt_of(message) else steps.carried(message, key)
    )


def backoff(attempt: int) -> float:
    return float(BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(1, 1.25))  # noqa: S311
