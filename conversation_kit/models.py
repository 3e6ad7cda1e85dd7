from __future__ import annotations

import hashlib
import uuid
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.files.storage import Storage, storages
from django.core.validators import RegexValidator
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from .conf import conf
from .db.managers import PrimaryQuerySet

THREAD_ID_PATTERN = r"[A-Za-z0-9_-]{1,128}"

if TYPE_CHECKING:
    CharField = models.CharField[str, str]
else:
    CharField = models.CharField


class ExactCharField(CharField):
    """Tells ``t`` from ``T`` on MySQL too, whose default collations ignore case."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        parameters = super().db_parameters(connection)
        if connection.vendor == "mysql":
            return {**parameters, "collation": "utf8mb4_bin"}
        return parameters


class KitModel(models.Model):
    """The base of the kit's models, which gives each the same manager."""

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"  # For deferred fields and ``refresh_from_db()``.


class Thread(KitModel):
    """One chat: its owner, and its whole conversation as one text."""

    id = ExactCharField(
        _("id"),
        primary_key=True,
        max_length=128,
        validators=[RegexValidator(rf"\A{THREAD_ID_PATTERN}\Z")],
    )
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        null=True,
        blank=True,
        related_name="conversation_threads",
        verbose_name=_("owner"),
        db_index=False,
    )
    # Names the browser that owns the thread until its visitor signs in.
    guest = models.CharField(_("guest"), max_length=64, blank=True, editable=False)
    agent = models.CharField(_("agent"), max_length=100, default="default")
    title = models.CharField(_("title"), max_length=200, blank=True)
    # As of the last run, so that lists need not read the conversation.
    message_count = models.PositiveIntegerField(_("messages"), null=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    updated_at = models.DateTimeField(_("last activity"), default=timezone.now, editable=False)
    # NULL is "none yet": a store must give an empty text back as it was saved.
    conversation = models.TextField(_("conversation"), null=True, blank=True)  # noqa: DJ001

    class Meta:
        verbose_name = _("thread")
        verbose_name_plural = _("threads")
        default_permissions = ("view", "delete")
        permissions = [
            ("read_thread", "Can read the words of a thread"),
            ("stop_thread", "Can stop a thread's run"),
            ("approve_thread", "Can answer a thread's approvals"),
        ]
        indexes = [
            models.Index(fields=["owner", "-updated_at", "-id"], name="ck_thread_owner_recent"),
            models.Index(fields=["guest", "-updated_at", "-id"], name="ck_thread_guest_recent"),
            models.Index(fields=["-updated_at", "-id"], name="ck_thread_recent"),
        ]

    def __str__(self) -> str:
        # Never the title: the admin's log keeps this text after the thread is gone.
        return self.pk


def lease_lapsed() -> models.Q:
    # The database's clock on both sides, so that servers need not agree on the time.
    return models.Q(heartbeat_at__lt=Now() - timedelta(seconds=conf.LEASE_SECONDS))


class Run(KitModel):
    """The journal of one run. It outlives its thread, without words, so that limits hold."""

    class Status(models.TextChoices):
        RUNNING = "running", _("running")
        FINISHED = "finished", _("finished")
        PAUSED = "paused", _("paused")
        STOPPED = "stopped", _("stopped")
        FAILED = "failed", _("failed")
        INTERRUPTED = "interrupted", _("interrupted")

    # The ``run_id`` on this run's messages in the conversation.
    key = models.UUIDField(default=uuid.uuid4, editable=False)
    thread = models.ForeignKey(
        Thread, models.SET_NULL, null=True, related_name="runs", db_index=False
    )
    client_id = ExactCharField(_("run id"), max_length=128)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="conversation_runs"
    )
    # Whose limits the run counts toward: see ``Identity.payer``.
    payer = models.CharField(max_length=64, blank=True)
    agent = models.CharField(_("agent"), max_length=100)
    status = models.CharField(_("status"), max_length=16, choices=Status, default=Status.RUNNING)

    # True or NULL. NULLs never collide, which makes a partial unique index that MySQL has too.
    live = models.BooleanField(null=True)
    holder = models.UUIDField(null=True)
    heartbeat_at = models.DateTimeField(null=True)
    stop_requested = models.BooleanField(default=False)
    # The id of the user message from which this run replaces the conversation.
    replaces = models.CharField(max_length=128, blank=True)

    model = models.CharField(_("model"), max_length=200, blank=True)
    input_tokens = models.PositiveBigIntegerField(_("input tokens"), default=0)
    output_tokens = models.PositiveBigIntegerField(_("output tokens"), default=0)
    # In US dollars. NULL when the price is unknown.
    cost = models.DecimalField(_("cost"), max_digits=18, decimal_places=8, null=True)
    started_at = models.DateTimeField(_("started"), default=timezone.now)
    finished_at = models.DateTimeField(_("finished"), null=True)
    error_code = models.CharField(_("error code"), max_length=32, blank=True)
    error = models.TextField(_("error"), blank=True)

    # Copies of the words, held only until the run settles.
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
            models.Index(fields=["live", "payer"], name="ck_run_live_payer"),
            models.Index(fields=["started_at"], name="ck_run_started"),
        ]

    def __str__(self) -> str:
        return str(self.key)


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


class ArchivedTurn(KitModel):
    """Messages that are no longer, or could not become, part of the conversation."""

    class Reason(models.TextChoices):
        REPLACED = "replaced", _("replaced by an edit or a retry")
        UNREADABLE = "unreadable", _("kept apart from a conversation that cannot be read")

    thread = models.ForeignKey(Thread, models.CASCADE, related_name="archived_turns")
    reason = models.CharField(max_length=16, choices=Reason, default=Reason.REPLACED)
    # How many messages of the conversation came before these.
    position = models.PositiveIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    messages = models.TextField()

    class Meta:
        verbose_name = _("archived turn")
        verbose_name_plural = _("archived turns")
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.thread_id}:{self.position}"


class Feedback(KitModel):
    """The owner's rating of one answer."""

    class Rating(models.TextChoices):
        UP = "up", _("thumbs up")
        DOWN = "down", _("thumbs down")

    thread = models.ForeignKey(Thread, models.CASCADE, related_name="feedback")
    message_id = ExactCharField(max_length=128)
    rating = models.CharField(_("rating"), max_length=8, choices=Rating)
    comment = models.TextField(_("comment"), blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = _("feedback")
        verbose_name_plural = _("feedback")
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["thread", "message_id"], name="ck_feedback_once"),
        ]

    def __str__(self) -> str:
        return f"{self.thread_id}:{self.rating}"


def attachment_storage() -> Storage:
    return storages[conf.ATTACHMENT_STORAGE]


def attachment_path(attachment: Attachment, filename: str) -> str:
    # Unguessable and without an extension, in case the media folder is served as it is.
    return f"conversation_kit/{uuid.uuid4().hex}"


class Attachment(KitModel):
    """An uploaded file."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # NULL from the upload until a prompt uses it.
    thread = models.ForeignKey(Thread, models.CASCADE, null=True, related_name="attachments")
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="+")
    guest = models.CharField(max_length=64, blank=True, db_index=True)
    payer = models.CharField(max_length=64, blank=True)
    name = models.CharField(_("name"), max_length=255)
    media_type = models.CharField(_("type"), max_length=100)
    size = models.PositiveBigIntegerField(_("size"))
    file = models.FileField(storage=attachment_storage, upload_to=attachment_path)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = _("attachment")
        verbose_name_plural = _("attachments")
        default_permissions = ()
        indexes = [models.Index(fields=["payer", "created_at"], name="ck_attachment_payer")]

    def __str__(self) -> str:
        return str(self.pk)


class Tombstone(KitModel):
    """Keeps a stale tab from starting a deleted thread again under the same id."""

    digest = models.CharField(primary_key=True, max_length=64)
    deleted_at = models.DateTimeField(default=timezone.now, db_index=True)
    # The thread's id, kept only until a custom store has deleted its text.
    unerased_id = models.CharField(max_length=128, blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest

    @staticmethod
    def digest_of(thread_id: str) -> str:
        return hashlib.sha256(thread_id.encode()).hexdigest()

    @classmethod
    def covers(cls, thread_id: str) -> bool:
        since = timezone.now() - timedelta(seconds=conf.DELETED_ID_SECONDS)
        return cls.objects.filter(pk=cls.digest_of(thread_id), deleted_at__gt=since).exists()
