"""Files that belong to a thread."""

from __future__ import annotations

import json
import uuid
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models.fields.files import FieldFile
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from conversation_kit.db.encryption import Sealed

from .base import ExactCharField, KitModel
from .cascades import cascade
from .threads import Thread
from .words import WordsField, WordsStorage


def attachment_storage() -> WordsStorage:
    return WordsStorage()


def attachment_path(attachment: Attachment | None, filename: str) -> str:
    # Unguessable and without an extension, in case the media folder is served as it is.
    return f"conversation_kit/{uuid.uuid4().hex}"


class Attachment(KitModel):
    """A file that was uploaded, or that a tool made."""

    FILE_FIELDS = ("file", "converted", "text", "preview")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    # NULL from the upload until a prompt uses it.
    thread = models.ForeignKey(Thread, cascade, null=True, related_name="attachments")
    #: The run id of the waiting prompt that it will first be sent with.
    waits_with = ExactCharField(max_length=128, default="", db_default="")
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, cascade, null=True, related_name="+")
    guest = models.CharField(max_length=64, blank=True, db_index=True)
    payer = models.CharField(max_length=64, blank=True)
    name = WordsField(_("name"), max_length=255)
    media_type = models.CharField(_("type"), max_length=100)
    size = models.PositiveBigIntegerField(_("size"))
    file = models.FileField(storage=attachment_storage, upload_to=attachment_path)
    created_at = models.DateTimeField(default=timezone.now)
    #: A tool made it for people, so neither the model nor other tools get it.
    is_download = models.BooleanField(default=False)

    # The rest is derived from the file: at the upload or, if it is blank, when first needed.
    #: What the model gets. Blank if that is the file itself.
    converted = models.FileField(storage=attachment_storage, upload_to=attachment_path, blank=True)
    converted_type = models.CharField(max_length=100, blank=True)
    converted_size = models.PositiveBigIntegerField(default=0)
    #: The characters of a text, the pages of a PDF, or the pieces of an image.
    length = models.PositiveBigIntegerField(default=0)
    #: If ``converted`` is several images, one after another.
    piece_sizes = models.JSONField(null=True, blank=True)
    #: Of a PDF, from when it is first needed.
    text = models.FileField(
        storage=attachment_storage, upload_to=attachment_path, blank=True, default="", db_default=""
    )
    text_length = models.PositiveBigIntegerField(default=0, db_default=0)
    #: What was cut or left out in converting it or, for a PDF, in reading its text. As JSON.
    notes = WordsField(null=True, blank=True)
    preview = models.FileField(storage=attachment_storage, upload_to=attachment_path, blank=True)
    #: Of a text that is not in UTF-8.
    encoding = models.CharField(max_length=20, blank=True)
    #: Whether the assistant's ``screen_input`` has seen its name and its text.
    is_screened = models.BooleanField(default=False, db_default=False)
    #: Why it cannot be converted. An upload with a problem is refused instead.
    problem = WordsField(max_length=255, blank=True)

    class Meta:
        verbose_name = _("attachment")
        verbose_name_plural = _("attachments")
        default_permissions = ()
        indexes = [models.Index(fields=["payer", "created_at"], name="ck_attachment_payer")]

    def __str__(self) -> str:
        return str(self.pk)

    @property
    def parsed_notes(self) -> dict[str, Any]:
        return json.loads(self.notes) if self.notes and not isinstance(self.notes, Sealed) else {}

    @property
    def stored_files(self) -> list[FieldFile]:
        return [file for name in self.FILE_FIELDS if (file := getattr(self, name))]
