"""From ratings to tests: what people rated, and asking it again without a thread."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ag_ui import core
from django.db.models import Model, QuerySet
from pydantic_ai.messages import ModelMessage, UserContent

from . import history
from .agent import failures
from .assistants import run_seconds
from .broadcast.events import open_calls
from .chat import Answer
from .concurrency import blocking
from .conversations import archive
from .exceptions import RunFailed
from .history import endings, transcript
from .identity import Identity, User
from .models import Feedback, Run, Thread
from .requests import RunRequest
from .runs import approvals, dry_run
from .search.words import words_of
from .transports.ag_ui import encoder
from .transports.python import arguments as checked

__all__ = ["Question", "Rating", "aask", "ask", "ratings"]


@dataclass(frozen=True, slots=True)
class Question:
    """A prompt, with all that its answer depends on."""

    prompt: str
    history: Sequence[ModelMessage] = field(default=(), kw_only=True, repr=False)
    files: Sequence[UserContent] = field(default=(), kw_only=True, repr=False)
    user: User = field(default=None, kw_only=True)
    agent: str = field(default="default", kw_only=True)
    subject: Model | None = field(default=None, kw_only=True)
    model_choice: str = field(default="", kw_only=True)
    #: The thread that it was asked in, which has its uploads.
    thread_id: str = field(default="", kw_only=True)


@dataclass(frozen=True, kw_only=True, slots=True)
class Rating:
    """What an owner thought of an answer."""

    question: Question
    answer: str
    message_id: str
    rating: str
    comment: str
    created_at: datetime


def ratings(
    threads: QuerySet[Thread] | None = None, *, rating: Literal["up", "down"] | None = None
) -> Iterator[Rating]:
    """Yield the ratings, newest first, also of answers that were regenerated or edited away."""
    rows = Feedback.objects.select_related("thread__owner").defer("thread__conversation")
    if threads is not None:
        rows = rows.filter(thread__in=threads.values("pk"))
    if rating is not None:
        rows = rows.filter(rating=Feedback.Rating(rating))
    return filter(None, map(_rating, rows.order_by("-created_at", "-pk")))


def ask(question: Question) -> Answer:
    """Have the assistant answer with its real hooks and tools. Nothing is stored or counted."""
    return blocking.submit(aask(question), blocking.callers_loop()).result()


async def aask(question: Question) -> Answer:
    """The async form of ``ask``."""
    request = RunRequest(
        thread_id=f"eval-{uuid.uuid4()}",  # Or a tool could act on the real thread.
        identity=Identity() if question.user is None else Identity(user=question.user),
        agent=question.agent,
        subject=question.subject,
        subject_key=checked.subject_key(question.subject),
        prompt=checked.text("prompt", question.prompt),
        model_choice=question.model_choice,
    )
    past = list(question.history)
    if calls := history.unanswered_calls(past):
        past.append(history.closing_results(calls, {}))
    call = await dry_run.prepare(request, past, question.files, question.thread_id)
    try:
        async with asyncio.timeout(run_seconds(question.agent)) as limit:
            await call.run()
    except Exception as error:
        cause = "timeout" if limit.expired() else failures.cause_of(error)
        raise RunFailed(cause, endings.message_for(cause)) from error
    if call.fault:
        raise RunFailed(call.fault, endings.message_for(call.fault))
    asked = call.deferred and await approvals.ask(
        call.claim.request, call.deferred, call.hooks.tools
    )
    asks = [core.Interrupt.model_validate(a) for a in encoder.interrupts(open_calls(asked or ()))]
    return Answer(
        outcome="interrupt" if asks else "success",
        output=call.output,
        text=call.text(),
        interrupts=asks,
        truncated=call.truncated,
        run_id=request.run_id,
        usage=call.measured_usage(),
    )


def _model_choice(thread_id: str, answer: ModelMessage) -> str:
    chosen = Run.objects.filter(thread=thread_id).exclude(model_choice="")
    by_run = {str(key): choice for key, choice in chosen.values_list("key", "model_choice")}
    return by_run.get(answer.run_id or "", "")


def _rating(row: Feedback) -> Rating | None:
    if (found := archive.find(row.thread_id, row.message_id)) is None:
        return None
    answer, messages = found
    if (index := next(history.prompts_newest_first(messages[: answer.position[0]]), None)) is None:
        return None
    prompt, files = transcript.words_and_files(messages[index])
    question = Question(
        prompt,
        history=messages[:index],
        files=files,
        user=row.thread.owner,
        agent=row.thread.agent,
        subject=row.thread.subject,
        model_choice=_model_choice(row.thread_id, messages[answer.position[0]]),
        thread_id=row.thread_id,
    )
    return Rating(
        question=question,
        answer=words_of(answer),
        message_id=row.message_id,
        rating=row.rating,
        comment=row.comment,
        created_at=row.created_at,
    )
