"""Storing what a file holds: each thread whole or not at all, and never over another."""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.files.base import ContentFile
from django.utils import timezone

from conversation_kit import history
from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.identity import Identity, User
from conversation_kit.middleware.sanitize import sanitize
from conversation_kit.models import (
    Approval,
    ArchivedTurn,
    Attachment,
    Feedback,
    Run,
    Thread,
    attachment_path,
    attachment_storage,
)
from conversation_kit.storage.backends import get_backend

from . import exporting, schema
from .files import BadRecord
from .schema import ThreadRecord

RELATED = ["runs", "archived_turns", "feedback", "attachments"]


@dataclass(frozen=True, kw_only=True)
class Importer:
    """Decides what a file's threads become on this site."""

    #: Who gets the threads, whoever the file names.
    owner: User = None
    #: The alias for threads that come as bare messages.
    agent: str = "default"
    sanitizing: bool = False
    skipping_existing: bool = False

    def prepare(self, item: ThreadRecord | ParsedHistory) -> ThreadRecord | None:
        """Return the thread as it would be stored, or ``None`` if it is here already."""
        if isinstance(item, ParsedHistory):
            return self._new_thread(item)
        if self.sanitizing:  # Its id, owner, runs and files are claims too.
            return self._new_thread(ParsedHistory.parse(item.conversation))
        record = self._for_this_site(item)
        taken = Thread.objects.filter(pk=record.id).exists()
        if taken and (existing := exporting.record_of(record.id)):
            same = existing.owner == record.owner and self._for_this_site(existing) == record
            if same or self.skipping_existing:
                return None
        elif get_backend().read_text(record.id) is None:
            if Attachment.objects.filter(pk__in=[file.id for file in record.attachments]).exists():
                raise BadRecord("One of its attachments belongs to another thread")
            return record
        raise BadRecord(
            f"A different thread has the id {record.id!r}. Delete it, or use --skip-existing"
        )

    def _new_thread(self, conversation: ParsedHistory) -> ThreadRecord | None:
        if conversation.problem:
            raise BadRecord(f"The conversation cannot be read: {conversation.problem}")
        owner = exporting.username(self.owner)
        # From the content, so that importing it again finds it.
        source = f"{owner}\n{self.sanitizing}\n{conversation.text}"
        thread_id = f"import-{hashlib.sha256(source.encode()).hexdigest()[:32]}"
        if Thread.objects.filter(pk=thread_id).exists():
            return None
        if self.sanitizing:
            try:
                conversation = history.serialize(sanitize(conversation.messages))
            except ValueError:
                raise BadRecord("A file's address or type is not valid") from None
        return ThreadRecord(
            **schema.STAMP,
            id=thread_id,
            owner=owner,
            guest="",
            agent=self.agent,
            title=transcript.title_of(conversation.messages),
            message_count=len(conversation.messages),
            created_at=(now := timezone.now()),
            updated_at=now,
            conversation=conversation.text,
            unreadable=False,
            runs=[],
            archived_turns=[],
            feedback=[],
            attachments=[],
        )

    def _for_this_site(self, record: ThreadRecord) -> ThreadRecord:
        """Name only users that this site has."""
        record = record.model_copy(deep=True)
        owner = self.owner or find_user(record.owner)
        if record.owner is not None and owner is None:
            raise BadRecord(f"There is no user {record.owner!r}. Create them, or use --owner")
        if owner:
            record.owner, record.guest = exporting.username(owner), ""
        for run in record.runs:
            if run.owner is not None:  # Their primary key, and so the payer, may differ here.
                run.owner, run.payer = record.owner, Identity(user=owner).payer if owner else ""
            for approval in run.approvals:
                approval.decided_by = exporting.username(find_user(approval.decided_by))
        return record


def find_user(username: str | None) -> User:
    users = get_user_model()
    if not username:
        return None
    try:
        return users._default_manager.get(**{users.USERNAME_FIELD: username})
    except (ObjectDoesNotExist, ValidationError, ValueError):
        return None


def store(record: ThreadRecord) -> None:
    thread = Thread(
        **record.columns(*schema.STAMP, *RELATED, "owner", "conversation", "unreadable"),
        owner=find_user(record.owner),
    )
    with ExitStack() as undo:  # Files are outside the transaction.
        attachments = [_attachment(file, thread, undo) for file in record.attachments]
        with get_backend().creating(thread, record.conversation):
            Attachment.objects.bulk_create(attachments)
            for run in record.runs:
                _store_run(run, thread)
            for turn in record.archived_turns:
                ArchivedTurn.objects.create(**turn.columns(), thread=thread)
            for feedback in record.feedback:
                Feedback.objects.create(**feedback.columns(), thread=thread)
        undo.pop_all()


def _attachment(file: schema.AttachmentRecord, thread: Thread, undo: ExitStack) -> Attachment:
    row = Attachment(**file.columns("data"), thread=thread, owner=thread.owner, guest=thread.guest)
    name = attachment_path(row, file.name)
    if file.data is not None:
        name = attachment_storage().save(name, ContentFile(file.data))
        undo.callback(attachment_storage().delete, name)
    row.file.name = name
    return row


def _store_run(record: schema.RunRecord, thread: Thread) -> None:
    run = Run(**record.columns("owner", "approvals"), thread=thread)
    run.owner = None if record.owner is None else thread.owner
    if run.status == Run.Status.RUNNING:  # With a lapsed lease, it is settled as after a crash.
        run.live, run.heartbeat_at = True, run.started_at - timedelta(days=1)
    # A deleted thread leaves its usage behind, which must not count twice.
    Run.objects.filter(started_at=run.started_at, key=run.key, thread=None).delete()
    run.save()
    for approval in record.approvals:
        by = find_user(approval.decided_by)
        Approval.objects.create(
            **approval.columns("decided_by"), decided_by=by, thread=thread, run=run
        )
