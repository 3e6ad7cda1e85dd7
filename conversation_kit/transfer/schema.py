"""The export format. Each line of a file is one ``ThreadRecord``.

A field that an older version lacks has a default.
"""

import uuid
from collections.abc import Hashable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from django.conf import settings
from django.utils import timezone
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)

from conversation_kit.models import Approval, ArchivedTurn, Feedback, Run
from conversation_kit.models.subjects import MAX_SUBJECT_KEY_CHARS
from conversation_kit.models.usage import MAX_ACCOUNT_CHARS


def _for_this_site(moment: datetime) -> datetime:
    moment = _in_utc(moment)
    return moment if settings.USE_TZ else timezone.make_naive(moment)


def _in_utc(moment: datetime) -> datetime:
    return (moment if moment.tzinfo else timezone.make_aware(moment)).astimezone(UTC)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


def column(length: int | None = None, *, at_least: int = 0) -> Any:
    return Field(min_length=at_least, max_length=length)


Moment = Annotated[datetime, AfterValidator(_for_this_site), PlainSerializer(_in_utc)]
Text = Annotated[str, AfterValidator(_without_nul)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
BigCount = Annotated[int, Field(ge=0, lt=2**63)]
Amount = Annotated[int, Field(gt=-(2**63), lt=2**63)]


class Row(BaseModel):
    """Fields have their model's names. Users are given by username, which moves between sites."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    def columns(self, *left_out: str) -> dict[str, Any]:
        return {name: value for name, value in self if name not in left_out}


class ApprovalRecord(Row):
    key: uuid.UUID
    kind: Approval.Kind
    tool_call_id: Text
    tool_name: Text
    arguments: Text
    metadata: Text
    arguments_schema: Text = ""
    owner_may_approve: bool
    pending: bool
    decision: Approval.Decision
    edited_arguments: Text
    reply: Text
    decided_by: Text | None
    decided_at: Moment | None
    set_aside: Text = ""


class RunRecord(Row):
    key: uuid.UUID
    kind: Run.Kind = Run.Kind.ANSWER
    client_id: Text = column(128)
    attempt: int = Field(1, ge=1, lt=2**15)
    request_id: Text = Field("", max_length=128)
    retried: bool = False
    author: Text | None = None
    owner: Text | None
    payer: Text = column(64)
    account: Text = Field("", max_length=MAX_ACCOUNT_CHARS)
    agent: Text = column(100)
    status: Run.Status
    stop_requested: bool
    replaces: Text = column(128)
    model_choice: Text = Field("", max_length=200)
    model: Text = column(200)
    input_tokens: BigCount
    cache_read_tokens: BigCount = 0
    output_tokens: BigCount
    cost: Decimal | None = Field(ge=0, max_digits=18, decimal_places=8)
    started_at: Moment
    finished_at: Moment | None
    error_code: Text = column(32)
    error: Text
    prompt: Text
    checkpoint: Text
    committed: Text = ""
    approvals: list[ApprovalRecord]


class WaitingPromptRecord(Row):
    client_id: Text = column(128)
    payer: Text = column(64)
    passed_middleware: bool
    created_at: Moment
    input: Text


class WaitingPostRecord(Row):
    client_id: Text = column(128)
    author: Text | None
    created_at: Moment
    message: Text


class SpendRecord(Row):
    """A row of the ledger."""

    key: uuid.UUID
    runs: int = Field(0, ge=0, le=1)
    estimated: bool = False
    owner: Text | None
    payer: Text = column(64)
    account: Text = column(MAX_ACCOUNT_CHARS)
    agent: Text = column(100)
    model: Text = column(200)
    input_tokens: Amount
    cache_read_tokens: Amount
    output_tokens: Amount
    cost: Decimal | None = Field(max_digits=18, decimal_places=8)
    started_at: Moment


class SubjectRecord(Row):
    """The object that a thread is about: its model's label, and its primary key."""

    model: Text
    key: Text = column(MAX_SUBJECT_KEY_CHARS, at_least=1)


class ArchivedTurnRecord(Row):
    reason: ArchivedTurn.Reason
    position: Count
    created_at: Moment
    messages: Text


class FeedbackRecord(Row):
    message_id: Text = column(128)
    rating: Feedback.Rating
    comment: Text
    created_at: Moment


class AttachmentRecord(Row):
    id: uuid.UUID
    payer: Text = column(64)
    name: Text = column(255)
    media_type: Text = column(100)
    size: BigCount
    #: Of a text that is not in UTF-8, since a second guess might differ.
    encoding: Text = Field("", max_length=20, exclude_if=lambda name: not name)
    is_download: bool = Field(False, exclude_if=lambda is_download: not is_download)
    created_at: Moment
    #: ``None`` if the file was already missing from its storage.
    data: bytes | None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.data is not None and len(self.data) != self.size:
            raise ValueError(f"has {len(self.data)} bytes, not {self.size}")
        return self


class ThreadRecord(Row):
    format: Literal["conversation_kit.thread"]
    version: Literal[1, 2, 3]
    id: Text = column(128, at_least=1)
    owner: Text | None
    guest: Text = column(64)
    agent: Text = column(100)
    subject: SubjectRecord | None = None
    title: Text = column(200)
    title_by: Literal["", "model", "owner"] = ""
    handover: Literal["", "waiting", "taken"] = ""
    handover_reason: Text = Field("", max_length=500)
    handed_over_at: Moment | None = None
    taken_by: Text | None = None
    taken_by_name: Text = Field("", max_length=100)
    unread: bool = False
    message_count: Count | None
    created_at: Moment
    updated_at: Moment
    #: The store's text as one string, so that it comes back exactly.
    conversation: str | None
    #: Whether that text was already unreadable, as against damaged since.
    unreadable: bool
    runs: list[RunRecord]
    spends: list[SpendRecord] = []
    waiting_prompts: list[WaitingPromptRecord] = []
    waiting_posts: list[WaitingPostRecord] = []
    archived_turns: list[ArchivedTurnRecord]
    feedback: list[FeedbackRecord]
    attachments: list[AttachmentRecord]

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        _once("run id", (run.client_id for run in self.runs))
        _once("waiting prompt", (prompt.client_id for prompt in self.waiting_prompts))
        _once("waiting post", (post.client_id for post in self.waiting_posts))
        _once("live run", (run.status for run in self.runs if run.status == Run.Status.RUNNING))
        _once("rated message", (feedback.message_id for feedback in self.feedback))
        _once("attachment", (attachment.id for attachment in self.attachments))
        return self

    @model_validator(mode="after")
    def _has_one_ledger(self) -> Self:
        """Up to version 2 a run held its own usage, less the negative rows of its sub-agents."""
        if self.version < 3:
            self.version = 3
            for run in self.runs:
                if run.kind == Run.Kind.ANSWER and run.status != Run.Status.RUNNING:
                    self._enter(run)
        return self

    def _enter(self, run: RunRecord) -> None:
        shared = SpendRecord.model_fields.keys() & RunRecord.model_fields.keys()
        own = SpendRecord.model_construct(**{name: getattr(run, name) for name in shared}, runs=1)
        for row in [row for row in self.spends if row.started_at == run.started_at]:
            if min(row.input_tokens, row.output_tokens, row.cost or 0) < 0:
                self.spends.remove(row)
                own.input_tokens += row.input_tokens
                own.cache_read_tokens += row.cache_read_tokens
                own.output_tokens += row.output_tokens
                own.cost = None if own.cost is None else own.cost + (row.cost or 0)
        self.spends.append(own)


def _once(what: str, values: Iterable[Hashable]) -> None:
    found = list(values)
    if len(set(found)) < len(found):
        raise ValueError(f"repeats a {what}")


STAMP: dict[str, Any] = {"format": "conversation_kit.thread", "version": 3}
