"""What is noted about files apart from their attachments."""

from django.db import models
from django.utils import timezone

from .base import KitModel


class StrayFile(KitModel):
    """A file in the storage that no attachment holds: not yet, or no longer."""

    name = models.CharField(primary_key=True, max_length=100)
    #: From when it may be deleted.
    due_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class UploadAttempt(KitModel):
    """Counts toward the rate limit for a minute, whatever becomes of the file."""

    payer = models.CharField(max_length=64, db_index=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)
