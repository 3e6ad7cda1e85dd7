"""Sending the signals about runs. Receivers are the site's code, and get its threads."""

from collections.abc import Sequence

from django.dispatch import Signal
from pydantic_ai.messages import ModelMessage

from conversation_kit import signals
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.exceptions import Refused
from conversation_kit.history import transcript
from conversation_kit.models import Run, Thread
from conversation_kit.requests import RunRequest


async def announce_run(signal: Signal, run: Run) -> None:
    if run.kind == Run.Kind.ANSWER:
        await _announce(signal, run=run, thread_id=run.thread_id)


async def announce_message(run: Run, said: Sequence[ModelMessage]) -> None:
    """Tell the site what an owner wrote for a person, once the run has stored it."""
    if run.kind == Run.Kind.MESSAGE and signals.message_received.has_listeners(Thread):
        text, _ = transcript.words_and_files(said[-1])
        send = signals.message_received.send_robust
        await in_site_thread(send, Thread, thread_id=run.thread_id, text=text)


async def announce_refusal(request: RunRequest, refusal: Refused) -> None:
    ids = {"thread_id": request.thread_id, "run_id": request.run_id}
    await _announce(signals.run_refused, refusal=refusal, **ids)


async def _announce(signal: Signal, **arguments: object) -> None:
    if signal.has_listeners(Run):
        await in_site_thread(signal.send_robust, Run, **arguments)
