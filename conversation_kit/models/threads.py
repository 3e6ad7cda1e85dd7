"""A thread, and the rows about its conversation."""

from __future__ import annotations

import hashlib
from datetime import timedelta

from django.conf import settings
from django.contrib.contenttypes.fields import GenericForeignKey
from django.contrib.contenttypes.models import ContentType
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from conversation_kit.conf import conf
from conversation_kit.db import statements

from .base import ExactCharField, KitModel
from .subjects import MAX_SUBJECT_KEY_CHARS, ThreadQuerySet

THREAD_ID_PATTERN = r"[A-Za-z0-9_-]{1,128}"


class Thread(KitModel):
    """One chat: its owner, and its whole conversation as one text."""

    class Handover(models.TextChoices):
        WAITING = "waiting", _("waiting for a person")
        TAKEN = "taken", _("with a person")

    class TitleBy(models.TextChoices):
        MODEL = "model", _("model")
        OWNER = "owner", _("owner")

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
    # What the chat is about, if anything. It never changes.
    subject_type = models.ForeignKey(
        ContentType, models.PROTECT, null=True, editable=False, related_name="+", db_index=False
    )
    subject_id = ExactCharField(max_length=MAX_SUBJECT_KEY_CHARS, null=True, editable=False)
    subject = GenericForeignKey("subject_type", "subject_id")
    title = models.CharField(_("title"), max_length=200, blank=True)
    # Who chose the title. Nobody, while it quotes the first question.
    title_by = models.CharField(
        max_length=8, choices=TitleBy, default="", db_default="", editable=False
    )
    # Empty while the assistant has the thread.
    handover = models.CharField(
        _("handover"), max_length=8, choices=Handover, default="", db_default="", editable=False
    )
    handover_reason = models.CharField(
        _("reason"), max_length=500, default="", db_default="", editable=False
    )
    handed_over_at = models.DateTimeField(_("handed over"), null=True, editable=False)
    taken_by = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        editable=False,
        related_name="+",
        verbose_name=_("taken by"),
    )
    # What the owner is shown of ``taken_by``.
    taken_by_name = models.CharField(max_length=100, default="", db_default="", editable=False)
    # Whether an answer or a post has come since the owner last looked.
    unread = models.BooleanField(default=False, db_default=False, editable=False)
    # As of the last run, so that lists need not read the conversation.
    message_count = models.PositiveIntegerField(_("messages"), null=True, editable=False)
    # The size of the text that the search passages were made from. NULL while there are none.
    indexed_bytes = models.PositiveIntegerField(null=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    updated_at = models.DateTimeField(_("last activity"), default=timezone.now, editable=False)
    # NULL is "none yet": a store must give an empty text back as it was saved.
    conversation = models.TextField(_("conversation"), null=True, blank=True)  # noqa: DJ001

    objects = ThreadQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        verbose_name = _("thread")
        verbose_name_plural = _("threads")
        default_permissions = ("view", "delete")
        permissions = [
            ("read_thread", "Can read the words of a thread"),
            ("stop_thread", "Can stop a thread's run"),
            ("approve_thread", "Can answer a thread's approvals"),
            ("reply_thread", "Can take a thread over and reply in it"),
        ]
        indexes = [
            models.Index(fields=["owner", "-updated_at", "-id"], name="ck_thread_owner_recent"),
            models.Index(fields=["guest", "-updated_at", "-id"], name="ck_thread_guest_recent"),
            models.Index(fields=["-updated_at", "-id"], name="ck_thread_recent"),
            models.Index(fields=["handed_over_at"], name="ck_thread_handed_over"),
            models.Index(fields=["subject_type", "subject_id"], name="ck_thread_subject"),
        ]

    def __str__(self) -> str:
        # Never the title: the admin's log keeps this text after the thread is gone.
        return str(self.pk)


class ArchivedTurn(KitModel):
    """Messages that are no longer, or could not become, part of the conversation."""

    class Reason(models.TextChoices):
        REPLACED = "replaced", _("replaced by an edit or a retry")
        UNREADABLE = "unreadable", _("kept apart from a conversation that cannot be read")
        ABANDONED = "abandoned", _("written by an attempt that did not finish")
        REFUSED = "refused", _("refused before it could be answered")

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
        sql = f"SELECT 1 FROM {cls._meta.db_table} WHERE digest = %s AND deleted_at > %s"  # noqa: S608
        return statements.first_row(cls, sql, cls.digest_of(thread_id), since) is not None
