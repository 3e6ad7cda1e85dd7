"""Runs, the calls that they pause on, and the work that waits to become one."""

from __future__ import annotations

import uuid
from datetime import timedelta

from django.conf import settings
from django.db import models
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from conversation_kit.conf import conf

from .base import ExactCharField, KitModel
from .cascades import cascade
from .threads import Thread
from .usage import MAX_ACCOUNT_CHARS
from .words import WordsField


def lease_lapsed() -> models.Q:
    # The database's clock on both sides, so that servers need not agree on the time.
    return models.Q(heartbeat_at__lt=Now() - timedelta(seconds=conf.LEASE_SECONDS))


class Run(KitModel):
    """An attempt that a process holds. It outlives its thread, without words, so limits hold."""

    class Status(models.TextChoices):
        RUNNING = "running", _("running")
        FINISHED = "finished", _("finished")
        PAUSED = "paused", _("paused")
        STOPPED = "stopped", _("stopped")
        FAILED = "failed", _("failed")
        INTERRUPTED = "interrupted", _("interrupted")

    class Kind(models.TextChoices):
        ANSWER = "answer", _("answer")
        # These two only add a message. They call no model, and send no signal.
        POST = "post", _("post")
        MESSAGE = "message", _("message to a person")

    kind = models.CharField(max_length=8, choices=Kind, default=Kind.ANSWER, db_default=Kind.ANSWER)
    # Who wrote a post, unless the site did.
    author = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    # The ``run_id`` on this run's messages in the conversation.
    key = models.UUIDField(default=uuid.uuid4, editable=False)
    thread = models.ForeignKey(
        Thread, models.SET_NULL, null=True, related_name="runs", db_index=False
    )
    client_id = ExactCharField(_("run id"), max_length=128)
    attempt = models.PositiveSmallIntegerField(_("attempt"), default=1, db_default=1)
    # On a later attempt, the ``client_id`` of the first.
    request_id = ExactCharField(max_length=128, blank=True, default="", db_default="")
    # Whether another attempt follows this one.
    retried = models.BooleanField(_("retried"), default=False, db_default=False)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="conversation_runs"
    )
    # Whose limits the run counts toward: see ``Identity.payer``.
    payer = models.CharField(max_length=64, blank=True)
    # The key of its ``BillingAccount``, if it has one.
    account = ExactCharField(_("account"), max_length=MAX_ACCOUNT_CHARS, default="", db_default="")
    agent = models.CharField(_("agent"), max_length=100)
    status = models.CharField(_("status"), max_length=16, choices=Status, default=Status.RUNNING)

    # True or NULL. NULLs never collide, which makes a partial unique index that MySQL has too.
    live = models.BooleanField(null=True)
    holder = models.UUIDField(null=True)
    heartbeat_at = models.DateTimeField(null=True)
    stop_requested = models.BooleanField(default=False)
    # The id of the user message from which this run replaces the conversation.
    replaces = models.CharField(max_length=128, blank=True)

    # The key of ``get_model_choices`` that was asked for.
    model_choice = models.CharField(max_length=200, default="", db_default="")
    # The sum of its rows in the ledger, to show with it. Every total is made from the ledger.
    model = models.CharField(_("model"), max_length=200, blank=True)
    input_tokens = models.PositiveBigIntegerField(_("input tokens"), default=0)
    # The part of the input that the provider had in its cache.
    cache_read_tokens = models.PositiveBigIntegerField(_("cached tokens"), default=0, db_default=0)
    output_tokens = models.PositiveBigIntegerField(_("output tokens"), default=0)
    # In US dollars. NULL when the price is unknown.
    cost = models.DecimalField(_("cost"), max_digits=18, decimal_places=8, null=True)
    started_at = models.DateTimeField(_("started"), default=timezone.now)
    finished_at = models.DateTimeField(_("finished"), null=True)
    error_code = models.CharField(_("error code"), max_length=32, blank=True)
    error = WordsField(_("error"), blank=True)

    # Copies of the words, held only until the run settles.
    input = WordsField(blank=True, default="", db_default="", needed=True)
    prompt = WordsField(blank=True, needed=True)
    checkpoint = WordsField(blank=True, needed=True)
    # The results of ``@atomic`` calls, as JSON. The heartbeat would overwrite them in a checkpoint.
    committed = WordsField(blank=True, default="", db_default="", needed=True)

    class Meta:
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["thread", "live"], name="ck_run_one_live"),
            models.UniqueConstraint(fields=["thread", "client_id"], name="ck_run_once"),
        ]
        indexes = [
            models.Index(fields=["thread", "-id"], name="ck_run_thread_recent"),
            models.Index(fields=["payer", "started_at"], name="ck_run_payer_started"),
            models.Index(fields=["account", "started_at"], name="ck_run_account_started"),
            models.Index(fields=["live", "payer"], name="ck_run_live_payer"),
            models.Index(fields=["started_at"], name="ck_run_started"),
        ]

    def __str__(self) -> str:
        return str(self.key)


def answers() -> models.QuerySet[Run]:
    """The runs that called a model, or were meant to."""
    return Run.objects.filter(kind=Run.Kind.ANSWER)


FAILURES = (Run.Status.FAILED, Run.Status.INTERRUPTED)
CUT_SHORT = frozenset({Run.Status.STOPPED, *FAILURES})


class Approval(KitModel):
    """A tool call that a run paused on, and how it was answered."""

    class Kind(models.TextChoices):
        APPROVAL = "approval", _("needs approval")
        CLIENT = "client", _("runs in the client")
        EXTERNAL = "external", _("runs elsewhere")

    class Decision(models.TextChoices):
        OPEN = "open", _("open")
        APPROVED = "approved", _("approved")
        DENIED = "denied", _("denied")
        ANSWERED = "answered", _("answered")
        FAILED = "failed", _("failed")

    # The interrupt id. Models reuse tool call ids, and a stale tab must not approve a later call.
    key = models.UUIDField(default=uuid.uuid4, editable=False)
    thread = models.ForeignKey(Thread, cascade, related_name="approvals")
    run = models.ForeignKey(Run, models.CASCADE, related_name="approvals")
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.APPROVAL)
    tool_call_id = models.TextField()
    tool_name = models.TextField(_("tool"))
    # JSON in text columns, here and below: PostgreSQL's jsonb cannot hold NUL.
    arguments = WordsField(_("arguments"), needed=True)
    metadata = WordsField(default="{}", needed=True)
    # The tool's JSON schema, which edited arguments have to fit.
    arguments_schema = WordsField(blank=True, default="", db_default="", needed=True)
    owner_may_approve = models.BooleanField(default=True)
    # True until a run takes the decision up. That happens once.
    pending = models.BooleanField(default=True, db_index=True)
    decision = models.CharField(
        _("decision"), max_length=16, choices=Decision, default=Decision.OPEN
    )
    edited_arguments = WordsField(_("edited arguments"), blank=True, needed=True)
    # The reason for a denial, or a client tool's result or error.
    reply = WordsField(_("reply"), blank=True, needed=True)
    decided_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    decided_at = models.DateTimeField(_("decided"), null=True)
    # The model's call as Pydantic AI's JSON, once the chat has gone on without its result.
    set_aside = WordsField(default="", db_default="", needed=True)

    class Meta:
        verbose_name = _("approval")
        verbose_name_plural = _("approvals")
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.key)

    @property
    def is_set_aside(self) -> bool:
        return bool(self.set_aside)


def open_approvals() -> models.QuerySet[Approval]:
    return Approval.objects.filter(
        pending=True, kind=Approval.Kind.APPROVAL, decision=Approval.Decision.OPEN
    )


def current_pause() -> models.QuerySet[Approval]:
    """The calls that their conversations end in."""
    return Approval.objects.filter(pending=True, set_aside="")


def open_client_calls() -> models.QuerySet[Approval]:
    return Approval.objects.filter(
        pending=True, kind=Approval.Kind.CLIENT, decision=Approval.Decision.OPEN
    )


def staff_approvals() -> models.QuerySet[Approval]:
    return open_approvals().filter(owner_may_approve=False)


class PendingWork(KitModel):
    """Committed work that waits for its turn. It is deleted as it becomes a run."""

    class Kind(models.IntegerChoices):
        """In the order in which they go."""

        ATTEMPT = 1, "later attempt"
        POST = 2, "post"
        PROMPT = 3, "prompt"
        # For a browser's tools. Prompts wait for those, so it does not wait for prompts.
        DEADLINE = 4, "deadline"

    thread = models.ForeignKey(Thread, cascade, related_name="pending_work", db_index=False)
    kind = models.PositiveSmallIntegerField(choices=Kind, default=Kind.PROMPT, db_default=3)
    # That of its run.
    client_id = ExactCharField(_("run id"), max_length=128)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    # By the database's clock.
    due_at = models.DateTimeField(db_default=Now())
    # The request of a prompt or an attempt.
    input = WordsField(needed=True)
    # A post, or what an attempt goes on from, as Pydantic AI's JSON.
    messages = WordsField(default="", db_default="", needed=True)

    # Of a prompt. The payer is empty until it has passed, and so counts toward a rate limit.
    passed_middleware = models.BooleanField(default=False)
    payer = models.CharField(max_length=64, blank=True, db_index=True)
    # Of a post, unless the site wrote it.
    author = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    # Of an attempt. A deadline has the first: the run that paused.
    previous = models.ForeignKey(Run, models.CASCADE, null=True, related_name="+")
    checkpoint = WordsField(default="", db_default="", needed=True)
    stop_requested = models.BooleanField(default=False, db_default=False)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["thread", "client_id"], name="ck_waiting_once"),
        ]

    def __str__(self) -> str:
        return f"{self.thread_id}:{self.pk}"

    @property
    def needs_middleware(self) -> bool:
        return self.kind == self.Kind.PROMPT and not self.passed_middleware

    def run_key(self) -> uuid.UUID:
        """An attempt has its key already, since watchers are shown it while it waits."""
        return uuid.UUID(self.client_id) if self.kind == self.Kind.ATTEMPT else uuid.uuid4()

    def as_attempt(self) -> Run:
        """Return the unsaved run that a later attempt becomes."""
        previous = self.previous
        assert previous
        is_retry = previous.status != Run.Status.PAUSED  # Or that only saved a decision.
        same = ["thread_id", "owner_id", "payer", "account", "agent", "model_choice", "replaces"]
        return Run(
            **{name: getattr(previous, name) for name in same},
            key=self.run_key(),
            client_id=self.client_id,
            attempt=previous.attempt + 1 if is_retry else 1,
            request_id=(previous.request_id or previous.client_id) if is_retry else "",
            live=True,
            stop_requested=self.stop_requested,
            input=self.input,
            prompt=self.messages,
            checkpoint=self.checkpoint,
        )


def waiting_attempts() -> models.QuerySet[PendingWork]:
    return PendingWork.objects.filter(kind=PendingWork.Kind.ATTEMPT).select_related("previous")


def waiting_posts() -> models.QuerySet[PendingWork]:
    return PendingWork.objects.filter(kind=PendingWork.Kind.POST)


def waiting_prompts() -> models.QuerySet[PendingWork]:
    return PendingWork.objects.filter(kind=PendingWork.Kind.PROMPT)
