"""A thread, and the rows about its conversation."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import timedelta
from typing import Any, Self

from django.apps import apps
from django.conf import settings
from django.contrib.contenttypes.fields import GenericForeignKey
from django.contrib.contenttypes.models import ContentType
from django.core.validators import RegexValidator
from django.db import models, router, transaction
from django.dispatch import Signal
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from conversation_kit.conf import conf
from conversation_kit.db.managers import PrimaryQuerySet

from .base import ExactCharField, KitModel
from .cascades import cascade
from .subjects import MAX_SUBJECT_KEY_CHARS, being_about
from .words import WordsField

THREAD_ID_PATTERN = r"[A-Za-z0-9_-]{1,128}"

#: Sent with the locked ``threads`` whose text is about to be overwritten, and an ``ExitStack``,
#: ``afterwards``, that is closed once it has been. Models cannot read a conversation themselves.
overwriting = Signal()


class ThreadQuerySet(PrimaryQuerySet["Thread"]):
    """Threads, which Django's ordinary writes cannot harm."""

    def about(self, subjects: models.Model | models.QuerySet[Any]) -> Self:
        """Keep the threads about an object, or about any object of a queryset."""
        return self.filter(being_about(subjects))

    def update(self, **values: Any) -> int:
        # Whoever sets ``indexed_bytes`` too keeps the search's copy in step themselves.
        if "conversation" not in values or "indexed_bytes" in values:
            return super().update(**values)
        with transaction.atomic(self.db, savepoint=False):
            afterwards = self._before_overwriting(with_title="title" in values)
            count = super().update(**values)
            afterwards.close()
        return count

    def delete(self) -> tuple[int, dict[str, int]]:
        return super(ThreadQuerySet, self.defer("conversation")).delete()

    delete.queryset_only = True  # type: ignore[attr-defined]

    def _before_overwriting(self, *, with_title: bool) -> ExitStack:
        """Lock the threads, as a run does, and drop the copy that the next search makes anew."""
        afterwards = ExitStack()
        if super().update(indexed_bytes=None):
            passages = apps.get_model("conversation_kit", "Passage").objects.using(self.db)
            passages.filter(thread__in=self.using(self.db).values("pk"), archived=False).delete()
            if not with_title:
                overwriting.send(Thread, threads=self.using(self.db), afterwards=afterwards)
        return afterwards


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
        cascade,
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
    title = WordsField(_("title"), max_length=200, blank=True)
    # Who chose the title. Nobody, while it quotes the first question.
    title_by = models.CharField(
        max_length=8, choices=TitleBy, default="", db_default="", editable=False
    )
    # Empty while the assistant has the thread.
    handover = models.CharField(
        _("handover"), max_length=8, choices=Handover, default="", db_default="", editable=False
    )
    handover_reason = WordsField(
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
    taken_by_name = WordsField(max_length=100, default="", db_default="", editable=False)
    # Whether an answer or a post has come since the owner last looked.
    unread = models.BooleanField(default=False, db_default=False, editable=False)
    # As of the last run, so that lists need not read the conversation.
    message_count = models.PositiveIntegerField(_("messages"), null=True, editable=False)
    # The size of the text that the search passages were made from. NULL while there are none.
    indexed_bytes = models.PositiveIntegerField(null=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    updated_at = models.DateTimeField(_("last activity"), default=timezone.now, editable=False)
    # NULL is "none yet": a store must give an empty text back as it was saved.
    conversation = WordsField(_("conversation"), null=True, blank=True)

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

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._as_stored = self._values()

    def __str__(self) -> str:
        # Never the title: the admin's log keeps this text after the thread is gone.
        return str(self.pk)

    def save(self, **options: Any) -> None:
        """Write only what was changed, since runs go on writing to the row after it is loaded."""
        using = options.get("using") or router.db_for_write(type(self), instance=self)
        is_copy = self.pk != self._as_stored["id"] or options.get("using") not in {
            None,
            self._state.db,
        }
        names = options.get("update_fields")
        if names is None and not (self._state.adding or is_copy or options.get("force_insert")):
            names = [name for name, value in self._values().items() if self._differs(name, value)]
        options["update_fields"] = names = None if names is None else set(names)
        with transaction.atomic(using, savepoint=False):
            afterwards = ExitStack()
            if names is None or "conversation" in names:
                self.indexed_bytes = None
                if not options.get("force_insert"):
                    row = Thread.objects.using(using).filter(pk=self.pk)
                    afterwards = row._before_overwriting(with_title=False)
            super().save(**options)
            afterwards.close()
        self._as_stored = self._as_stored | self._values(names)

    def refresh_from_db(
        self, using: Any = None, fields: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        fields = None if fields is None else list(fields)
        super().refresh_from_db(using, fields, *args, **kwargs)
        self._as_stored = self._as_stored | self._values(fields)

    def without_conversation(self) -> Self:
        """Return a copy that keeps no text in memory."""
        values = self._values()
        values.pop("conversation", None)
        return self.from_db(self._state.db, list(values), list(values.values()))

    def _values(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        """Return the columns that are loaded, or those of them that are named."""
        deferred = self.get_deferred_fields()
        return {
            field.attname: getattr(self, field.attname)
            for field in self._meta.concrete_fields
            if field.attname not in deferred
            if names is None or field.name in names or field.attname in names
        }

    def _differs(self, name: str, value: object) -> bool:
        return name not in self._as_stored or self._as_stored[name] != value


class ArchivedTurn(KitModel):
    """Messages that are no longer, or could not become, part of the conversation."""

    class Reason(models.TextChoices):
        REPLACED = "replaced", _("replaced by an edit or a retry")
        UNREADABLE = "unreadable", _("kept apart from a conversation that cannot be read")
        ABANDONED = "abandoned", _("written by an attempt that did not finish")
        REFUSED = "refused", _("refused before it could be answered")

    thread = models.ForeignKey(Thread, cascade, related_name="archived_turns")
    reason = models.CharField(max_length=16, choices=Reason, default=Reason.REPLACED)
    # How many messages of the conversation came before these.
    position = models.PositiveIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    messages = WordsField()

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

    thread = models.ForeignKey(Thread, cascade, related_name="feedback")
    message_id = ExactCharField(max_length=128)
    rating = models.CharField(_("rating"), max_length=8, choices=Rating)
    comment = WordsField(_("comment"), blank=True)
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
    """Keeps a stale tab from bringing a deleted thread back. It is kept for good."""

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
