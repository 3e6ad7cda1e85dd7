"""Deciding what a file's threads become on this site. None is ever stored over another."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import Model
from django.utils import timezone

from conversation_kit import history
from conversation_kit.conversations.backends import get_backend
from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.identity import Identity, User
from conversation_kit.middleware.sanitize import sanitize
from conversation_kit.models import Attachment, Thread

from . import exporting, schema
from .files import BadRecord, Item
from .schema import ThreadRecord

BATCH_THREADS = 500
BATCH_BYTES = 4 * 1024 * 1024


class Users:
    """The site's users by name, remembered for one import."""

    def __init__(self) -> None:
        self._find = lru_cache(maxsize=4096)(find_user)

    def __getitem__(self, username: str | None) -> User:
        return self._find(username)


@dataclass(slots=True)
class Candidate:
    """One line of a file, and what is to become of it."""

    line: int
    #: ``None`` if it is faulty, or here already.
    record: ThreadRecord | None = None
    fault: BadRecord | None = None
    #: Whether its id is made from its content, so that a thread with that id is the same one.
    is_named_by_content: bool = False

    @property
    def keys(self) -> set[Hashable]:
        return {self.record.id, *(f.id for f in self.record.attachments)} if self.record else set()


@dataclass(frozen=True, kw_only=True)
class Importer:
    """One import's options."""

    #: Who gets the threads, whoever the file names.
    owner: User = None
    #: The alias for threads that come as bare messages.
    agent: str = "default"
    sanitizing: bool = False
    skipping_existing: bool = False
    users: Users = field(default_factory=Users)

    def batches(self, items: Iterable[tuple[int, Item]]) -> Iterator[list[Candidate]]:
        """Yield the threads as they would be stored. Each batch is checked when its turn comes."""
        for batch in _grouped(self._candidate(line, item) for line, item in items):
            records = [candidate.record for candidate in batch if candidate.record]
            threads = Thread.objects.filter(pk__in=[record.id for record in records])
            files = Attachment.objects.filter(pk__in=[f.id for r in records for f in r.attachments])
            taken = {*threads.values_list("pk", flat=True), *files.values_list("pk", flat=True)}
            for candidate in batch:
                try:
                    if not self._is_new(candidate, taken):
                        candidate.record = None
                except BadRecord as fault:
                    candidate.record, candidate.fault = None, fault
            yield batch

    def _candidate(self, line: int, item: Item) -> Candidate:
        try:
            if isinstance(item, BadRecord):
                raise item
            if isinstance(item, ThreadRecord) and not self.sanitizing:
                return Candidate(line, self._for_this_site(item))
            if isinstance(item, ThreadRecord):  # Its id, owner, runs and files are claims too.
                item = ParsedHistory.parse(item.conversation)
            return Candidate(line, self._new_thread(item), is_named_by_content=True)
        except BadRecord as fault:
            return Candidate(line, fault=fault)

    def _is_new(self, candidate: Candidate, taken: set[Hashable]) -> bool:
        if (record := candidate.record) is None or candidate.is_named_by_content:
            return taken.isdisjoint(candidate.keys)
        backend = get_backend()
        if record.id in taken and (existing := exporting.record_of(record.id)):
            same = existing.owner == record.owner and self._for_this_site(existing) == record
            if same or self.skipping_existing:
                return False
        elif backend.keeps_text_in_row or backend.read_text(record.id) is None:
            if any(file.id in taken for file in record.attachments):
                raise BadRecord("One of its attachments belongs to another thread")
            return True
        raise BadRecord(
            f"A different thread has the id {record.id!r}. Delete it, or use --skip-existing"
        )

    def _new_thread(self, conversation: ParsedHistory) -> ThreadRecord:
        if conversation.problem:
            raise BadRecord(f"The conversation cannot be read: {conversation.problem}")
        owner = exporting.username(self.owner)
        # From the content, so that importing it again finds it.
        source = f"{owner}\n{self.sanitizing}\n{conversation.text}"
        thread_id = f"import-{hashlib.sha256(source.encode()).hexdigest()[:32]}"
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
        """Change a record to name only users that this site has."""
        owner = self.owner or self.users[record.owner]
        if record.owner is not None and owner is None:
            raise BadRecord(f"There is no user {record.owner!r}. Create them, or use --owner")
        if owner:
            record.owner, record.guest = exporting.username(owner), ""
        if record.subject:
            record.subject.key = _key_for(model_named(record.subject.model), record.subject.key)
        record.version = schema.STAMP["version"]
        paid: list[schema.RunRecord | schema.SpendRecord] = [*record.runs, *record.spends]
        for row in paid:
            if row.owner is not None:  # Their primary key, and so the payer, may differ here.
                row.owner, row.payer = record.owner, Identity(user=owner).payer if owner else ""
        for prompt in record.waiting_prompts:
            prompt.payer = Identity(user=owner).payer if owner and prompt.payer else prompt.payer
        written: list[schema.RunRecord | schema.WaitingPostRecord] = [
            *record.runs,
            *record.waiting_posts,
        ]
        for post in written:
            post.author = self._known(post.author)
        for approval in (approval for run in record.runs for approval in run.approvals):
            approval.decided_by = self._known(approval.decided_by)
        record.taken_by = self._known(record.taken_by)
        if record.handover == "taken" and record.taken_by is None:
            record.handover, record.taken_by_name = "waiting", ""
            record.handed_over_at = record.handed_over_at or record.updated_at
        return record

    def _known(self, username: str | None) -> str | None:
        return exporting.username(self.users[username])


def find_user(username: str | None) -> User:
    users = get_user_model()
    if not username:
        return None
    try:
        return users._default_manager.get(**{users.USERNAME_FIELD: username})
    except (ObjectDoesNotExist, ValidationError, ValueError):
        return None


def model_named(label: str) -> type[Model]:
    try:
        return apps.get_model(label)
    except (LookupError, ValueError):
        raise BadRecord(f"It is about a {label!r}, and this site has no such model") from None


def _key_for(model: type[Model], key: str) -> str:
    try:
        return str(model._meta.pk.to_python(key))
    except ValidationError:
        raise BadRecord(f"Its subject {key!r} is no key of {model._meta.label}") from None


def _grouped(candidates: Iterable[Candidate]) -> Iterator[list[Candidate]]:
    """Bound a batch's memory, and end it before a repeated id, which must find the first stored."""
    batch: list[Candidate] = []
    keys: set[Hashable] = set()
    size = 0
    for candidate in candidates:
        if len(batch) == BATCH_THREADS or size > BATCH_BYTES or keys & candidate.keys:
            yield batch
            batch, keys, size = [], set(), 0
        batch.append(candidate)
        keys |= candidate.keys
        size += _weight(candidate.record) if candidate.record else 0
    yield batch


def _weight(record: ThreadRecord) -> int:
    texts = [record.conversation or "", *(turn.messages for turn in record.archived_turns)]
    return sum(map(len, texts)) + sum(file.size for file in record.attachments)
