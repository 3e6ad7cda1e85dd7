"""Files that belong to a thread."""

from __future__ import annotations

import uuid

from django.conf import settings
from django.core.files.storage import Storage, storages
from django.db import models
from django.db.models.fields.files import FieldFile
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from conversation_kit.conf import conf

from .base import KitModel
from .threads import Thread


def attachment_storage() -> Storage:
    return storages[conf.ATTACHMENT_STORAGE]


def attachment_path(attachment: Attachment, filename: str) -> str:
    # Unguessable and without an extension, in case the media folder is served as it is.
    return f"conversation_kit/{uuid.uuid4().hex}"


class Attachment(KitModel):
    """A file that was uploaded, or that a tool made."""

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
    #: A tool made it for people, so neither the model nor other tools get it.
    is_download = models.BooleanField(default=False)

    # The rest is derived from the file: at the upload or, if it is blank, when first needed.
    #: What the model gets. Blank if that is the file itself.
    converted = models.FileField(storage=attachment_storage, upload_to=attachment_path, blank=True)
    converted_type = models.CharField(max_length=100, blank=True)
    converted_size = models.PositiveBigIntegerField(default=0)
    #: The characters of a text, or the pages of a PDF.
    length = models.PositiveBigIntegerField(default=0)
    preview = models.FileField(storage=attachment_storage, upload_to=attachment_path, blank=True)
    #: Of a text that is not in UTF-8.
    encoding = models.CharField(max_length=20, blank=True)
    #: Why it cannot be converted. An upload with a problem is refused instead.
    problem = models.CharField(max_length=255, blank=True)

    class Meta:
        verbose_name = _("attachment")
        verbose_name_plural = _("attachments")
        default_permissions = ()
        indexes = [models.Index(fields=["payer", "created_at"], name="ck_attachment_payer")]

    def __str__(self) -> str:
        return str(self.pk)

    @property
    def stored_files(self) -> list[FieldFile]:
        return [file for file in [self.file, self.converted, self.preview] if file]
