"""Runs, the calls that they pause on, and the prompts that wait for them."""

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
from .threads import Thread
from .usage import MAX_ACCOUNT_CHARS


def lease_lapsed() -> models.Q:
    # The database's clock on both sides, so that servers need not agree on the time.
    return models.Q(heartbeat_at__lt=Now() - timedelta(seconds=conf.LEASE_SECONDS))


def scheduled() -> models.Q:
    """Matches a later attempt that no process has taken up. It is due at ``heartbeat_at``."""
    return models.Q(live=True, holder=None, attempt__gt=1)


class Run(KitModel):
    """One attempt at an answer. It outlives its thread, without words, so that limits hold."""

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
    error = models.TextField(_("error"), blank=True)

    # Copies of the words, held only until the run settles.
    input = models.TextField(blank=True, default="", db_default="")
    prompt = models.TextField(blank=True)
    checkpoint = models.TextField(blank=True)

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


class Usage(Run):
    """Gives the admin's usage page its place and its permission."""

    class Meta:
        proxy = True
        verbose_name = _("usage")
        verbose_name_plural = _("usage")
        default_permissions = ("view",)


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

    # The interrupt id. Models reuse tool call ids, and a stale tab must not approve a later call.
    key = models.UUIDField(default=uuid.uuid4, editable=False)
    thread = models.ForeignKey(Thread, models.CASCADE, related_name="approvals")
    run = models.ForeignKey(Run, models.CASCADE, related_name="approvals")
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.APPROVAL)
    tool_call_id = models.TextField()
    tool_name = models.TextField(_("tool"))
    # JSON in text columns, here and below: PostgreSQL's jsonb cannot hold NUL.
    arguments = models.TextField(_("arguments"))
    metadata = models.TextField(default="{}")
    # The tool's JSON schema, which edited arguments have to fit.
    arguments_schema = models.TextField(blank=True, default="", db_default="")
    owner_may_approve = models.BooleanField(default=True)
    # True until a run takes the decision up. That happens once.
    pending = models.BooleanField(default=True, db_index=True)
    decision = models.CharField(
        _("decision"), max_length=16, choices=Decision, default=Decision.OPEN
    )
    edited_arguments = models.TextField(_("edited arguments"), blank=True)
    # The reason for a denial, or a client tool's result.
    reply = models.TextField(_("reply"), blank=True)
    decided_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    decided_at = models.DateTimeField(_("decided"), null=True)

    class Meta:
        verbose_name = _("approval")
        verbose_name_plural = _("approvals")
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.key)


def open_approvals() -> models.QuerySet[Approval]:
    return Approval.objects.filter(
        pending=True, kind=Approval.Kind.APPROVAL, decision=Approval.Decision.OPEN
    )


def staff_approvals() -> models.QuerySet[Approval]:
    return open_approvals().filter(owner_may_approve=False)


class WaitingPrompt(KitModel):
    """A committed prompt that waits for its turn. The claim that makes it a run deletes it."""

    thread = models.ForeignKey(
        Thread, models.CASCADE, related_name="waiting_prompts", db_index=False
    )
    client_id = ExactCharField(_("run id"), max_length=128)
    # Empty until the prompt has passed the middleware, and so counts toward a rate limit.
    payer = models.CharField(max_length=64, blank=True, db_index=True)
    passed_middleware = models.BooleanField(default=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    # While one process starts it, the others leave it alone.
    taken_until = models.DateTimeField(null=True)
    input = models.TextField()

    class Meta:
        verbose_name = _("waiting prompt")
        verbose_name_plural = _("waiting prompts")
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["thread", "client_id"], name="ck_waiting_once"),
        ]

    def __str__(self) -> str:
        return f"{self.thread_id}:{self.pk}"


class WaitingPost(KitModel):
    """A committed post that is not yet in the conversation. Its run deletes it."""

    thread = models.ForeignKey(Thread, models.CASCADE, related_name="waiting_posts", db_index=False)
    client_id = ExactCharField(_("run id"), max_length=128)
    author = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    # One message, as Pydantic AI's JSON.
    message = models.TextField()

    class Meta:
        verbose_name = _("waiting post")
        verbose_name_plural = _("waiting posts")
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["thread", "client_id"], name="ck_post_once"),
        ]

    def __str__(self) -> str:
        return f"{self.thread_id}:{self.pk}"
