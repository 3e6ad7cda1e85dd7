"""Saving imported threads: a batch whole or not at all."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet

from conversation_kit.conversations.backends import get_backend
from conversation_kit.files import storing
from conversation_kit.models import (
    Approval,
    ArchivedTurn,
    Attachment,
    Feedback,
    PendingWork,
    Run,
    Spend,
    Thread,
    attachment_path,
)
from conversation_kit.models.subjects import type_of

from . import schema
from .importing import Users, model_named
from .schema import ThreadRecord

RELATED = ["runs", "spends", "archived_turns", "feedback", "attachments"]
RELATED += ["waiting_prompts", "waiting_posts", "owner", "taken_by", "subject"]
NOT_COLUMNS = [*schema.STAMP, *RELATED, "conversation", "unreadable"]
#: Rows to a statement, within every database's limit on parameters.
ROWS_AT_ONCE = 500


def save(records: Sequence[ThreadRecord], users: Users) -> None:
    pairs = [(_thread(record, users), record) for record in records]
    with ExitStack() as undo:  # Files are outside the transaction.
        attachments = [_attachment(file, t, undo) for t, r in pairs for file in r.attachments]
        with get_backend().creating([(thread, record.conversation) for thread, record in pairs]):
            Attachment.objects.bulk_create(attachments, ROWS_AT_ONCE)
            for attachment in attachments:
                storing.mark_held(attachment.file)
            _save_runs([(thread, run) for thread, r in pairs for run in r.runs], users)
            _save_spends([_spend(row, thread) for thread, r in pairs for row in r.spends])
            ratings = (Feedback(**row.columns(), thread=t) for t, r in pairs for row in r.feedback)
            Feedback.objects.bulk_create(ratings, ROWS_AT_ONCE)
            for thread, record in pairs:
                for turn in record.archived_turns:  # Singly, for the receiver that indexes them.
                    ArchivedTurn.objects.create(**turn.columns(), thread=thread)
                for prompt in record.waiting_prompts:
                    PendingWork.objects.create(**prompt.columns(), thread=thread)
                for post in record.waiting_posts:
                    PendingWork.objects.create(
                        **post.columns("author", "message"),
                        kind=PendingWork.Kind.POST,
                        messages=post.message,
                        author=users[post.author],
                        thread=thread,
                    )
        undo.pop_all()


def _thread(record: ThreadRecord, users: Users) -> Thread:
    thread = Thread(
        **record.columns(*NOT_COLUMNS), owner=users[record.owner], taken_by=users[record.taken_by]
    )
    if record.subject:
        thread.subject_type = type_of(model_named(record.subject.model))
        thread.subject_id = record.subject.key
    return thread


def _attachment(file: schema.AttachmentRecord, thread: Thread, undo: ExitStack) -> Attachment:
    row = Attachment(**file.columns("data"), thread=thread, owner=thread.owner, guest=thread.guest)
    if file.data is None:
        row.file.name = attachment_path(row, file.name)
    else:
        storing.write(row.file, file.data)
        undo.callback(storing.discard, row.file)
    return row


def _save_runs(records: Sequence[tuple[Thread, schema.RunRecord]], users: Users) -> None:
    for start in range(0, len(records), ROWS_AT_ONCE):
        some = records[start : start + ROWS_AT_ONCE]
        runs = [_run(record, thread, users) for thread, record in some]
        _delete_leftovers(Run.objects.all(), runs)
        Run.objects.bulk_create(runs)
        Approval.objects.bulk_create(
            Approval(
                **approval.columns("decided_by"),
                decided_by=users[approval.decided_by],
                thread=thread,
                run_id=_key_of(run),
            )
            for run, (thread, record) in zip(runs, some, strict=True)
            for approval in record.approvals
        )


def _save_spends(spends: Sequence[Spend]) -> None:
    for start in range(0, len(spends), ROWS_AT_ONCE):
        _delete_leftovers(Spend.objects.all(), some := spends[start : start + ROWS_AT_ONCE])
        Spend.objects.bulk_create(some)


def _delete_leftovers(table: QuerySet[Any], rows: Sequence[Run | Spend]) -> None:
    """A deleted thread leaves its usage behind, which must not count twice."""
    starts, keys = [row.started_at for row in rows], [row.key for row in rows]
    table.filter(started_at__in=starts, key__in=keys, thread=None).delete()  # Times are indexed.


def _spend(record: schema.SpendRecord, thread: Thread) -> Spend:
    owner_id = None if record.owner is None else thread.owner_id
    return Spend(**record.columns("owner"), thread_id=thread.pk, owner_id=owner_id)


def _run(record: schema.RunRecord, thread: Thread, users: Users) -> Run:
    owner_id = None if record.owner is None else thread.owner_id
    columns = record.columns("owner", "author", "approvals")
    run = Run(**columns, thread_id=thread.pk, owner_id=owner_id, author=users[record.author])
    if run.status == Run.Status.RUNNING:  # With a lapsed lease, it is settled as after a crash.
        run.live, run.heartbeat_at = True, run.started_at - timedelta(days=1)
        run.holder = uuid.uuid4()
        run.checkpoint = run.checkpoint or "{}"  # It does not say which calls have begun.
    return run


def _key_of(run: Run) -> int:
    # MySQL gives no keys back from a bulk insert.
    return run.pk or Run.objects.get(thread=run.thread_id, client_id=run.client_id).pk
