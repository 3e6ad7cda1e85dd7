"""Writing threads as JSON Lines, one whole thread at a time."""

import logging
from collections.abc import Iterator
from typing import Any, TypeVar

from django.db.models import Model, Prefetch, QuerySet
from django.utils.text import capfirst

from conversation_kit.conversations.backends import get_backend
from conversation_kit.db.batches import batches
from conversation_kit.db.encryption import MissingKey, Sealed
from conversation_kit.history import ParsedHistory
from conversation_kit.identity import User
from conversation_kit.models import (
    Approval,
    ArchivedTurn,
    Attachment,
    PendingWork,
    Run,
    Spend,
    Thread,
)

from . import schema

logger = logging.getLogger("conversation_kit")

Kind = PendingWork.Kind
R = TypeVar("R", bound=schema.Row)


def lines(threads: QuerySet[Thread]) -> Iterator[tuple[str, bytes]]:
    """Yield each thread's id with its line."""
    for batch in batches(_with_rows(threads)):
        for thread in batch:
            if record := _record(thread):
                yield thread.pk, record.model_dump_json().encode() + b"\n"


def record_of(thread_id: str) -> schema.ThreadRecord | None:
    found = _with_rows(Thread.objects.filter(pk=thread_id)).first()
    return _record(found) if found else None


def _with_rows(threads: QuerySet[Thread]) -> QuerySet[Thread]:
    """Fetch the small rows for a batch at once. Texts and files wait for their thread's turn."""
    approvals = Approval.objects.select_related("decided_by").order_by("pk")
    rows: list[Any] = [
        Prefetch("runs", Run.objects.select_related("owner", "author").order_by("pk")),
        Prefetch("runs__approvals", approvals),
        Prefetch("archived_turns", ArchivedTurn.objects.defer("messages").order_by("pk")),
        Prefetch("spends", Spend.objects.select_related("owner").order_by("pk")),
        Prefetch("pending_work", PendingWork.objects.select_related("author").order_by("pk")),
        "feedback",
        "attachments",
    ]
    return (
        threads.defer("conversation")
        .select_related("owner", "taken_by", "subject_type")
        .prefetch_related(*rows)
    )


def _record(thread: Thread) -> schema.ThreadRecord | None:
    text = get_backend().read_text(thread.pk)
    # A run has settled since the rows were fetched, and they no longer describe the text.
    if not Thread.objects.filter(pk=thread.pk, updated_at=thread.updated_at).exists():
        return record_of(thread.pk)
    feedback = sorted(thread.feedback.all(), key=lambda row: row.pk)
    attachments = sorted(thread.attachments.all(), key=lambda row: row.pk)
    work = {kind: [w for w in thread.pending_work.all() if w.kind == kind] for kind in Kind}
    # An attempt that waits is the only place that has its question.
    runs = [*thread.runs.all(), *(attempt.as_attempt() for attempt in work[Kind.ATTEMPT])]
    return _copy(
        thread,
        schema.ThreadRecord,
        **schema.STAMP,
        owner=username(thread.owner),
        taken_by=username(thread.taken_by),
        subject=_subject(thread),
        waiting_prompts=[_copy(p, schema.WaitingPromptRecord) for p in work[Kind.PROMPT]],
        waiting_posts=[
            _copy(p, schema.WaitingPostRecord, author=username(p.author), message=p.messages)
            for p in work[Kind.POST]
        ],
        spends=[_copy(s, schema.SpendRecord, owner=username(s.owner)) for s in thread.spends.all()],
        conversation=text,
        unreadable=bool(ParsedHistory.parse(text).problem),
        runs=[_run(run) for run in runs],
        archived_turns=[_copy(t, schema.ArchivedTurnRecord) for t in thread.archived_turns.all()],
        feedback=[_copy(row, schema.FeedbackRecord) for row in feedback],
        attachments=[_copy(row, schema.AttachmentRecord, data=_read(row)) for row in attachments],
    )


def _subject(thread: Thread) -> schema.SubjectRecord | None:
    if (kind := thread.subject_type) is None:
        return None
    return schema.SubjectRecord(model=f"{kind.app_label}.{kind.model}", key=thread.subject_id)


def _run(run: Run) -> schema.RunRecord:
    approvals = [
        _copy(approval, schema.ApprovalRecord, decided_by=username(approval.decided_by))
        for approval in (run.approvals.all() if run.pk else ())
    ]
    return _copy(
        run,
        schema.RunRecord,
        owner=username(run.owner),
        author=username(run.author),
        approvals=approvals,
        checkpoint=run.checkpoint if run.live else "",  # An ended run's is only for its watchers.
    )


def _copy(row: Model, kind: type[R], /, **given: Any) -> R:
    copied = {name: getattr(row, name) for name in kind.model_fields if name not in given}
    if any(isinstance(value, Sealed) for value in [*copied.values(), *given.values()]):
        raise MissingKey(f"{capfirst(row._meta.verbose_name)} {row}")
    return kind(**copied, **given)


def username(user: User) -> str | None:
    return str(user.get_username()) if user else None


def _read(attachment: Attachment) -> bytes | None:
    try:
        with attachment.file.open("rb") as file:
            data: bytes = file.read()
    except FileNotFoundError:
        logger.warning("Attachment %s is missing from its storage", attachment.pk)
        return None
    attachment.size = len(data)
    return data
