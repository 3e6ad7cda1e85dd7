"""Putting files into the storage and taking them out, so that none is ever forgotten there.

The storage shares no transaction with the database. So a file has a ``StrayFile`` from before it
is written until an attachment holds it, and again from that attachment's deletion until its own.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import IO

from django.core.files.base import ContentFile
from django.core.files.storage import Storage
from django.db import Error as DatabaseError
from django.db.models import Q
from django.db.models.fields.files import FieldFile
from django.utils import timezone

from conversation_kit.db.batches import batches
from conversation_kit.db.transactions import kit_connection
from conversation_kit.exceptions import unavailable
from conversation_kit.models import Attachment, StrayFile, attachment_path, attachment_storage

logger = logging.getLogger("conversation_kit")

#: A file that no attachment holds this long after it was begun was left by a crash.
WRITING_TIME = timedelta(hours=6)


def write(file: FieldFile, data: bytes, storage: Storage | None = None) -> None:
    """Fill one of an attachment's files. Follow with ``mark_held`` or ``discard``.

    If the storage fails, this raises ``Refused`` and leaves nothing.
    """
    name = attachment_path(None, "")
    StrayFile.objects.create(name=name, due_at=timezone.now() + WRITING_TIME)
    try:
        file.name = (storage or attachment_storage()).save(name, ContentFile(data))
    except Exception as error:
        logger.exception("The storage could not take the file %s", name)
        _discard([name])  # A part of it may be there.
        raise unavailable() from error
    if file.name != name:  # A storage may choose another.
        StrayFile.objects.filter(name=name).update(name=file.name)


def open_file(file: FieldFile) -> IO[bytes]:
    try:
        return attachment_storage().open(file.name or "")
    except FileNotFoundError:  # ``encrypt_threads`` may have replaced it since its row was read.
        row = Attachment.objects.filter(pk=file.instance.pk)
        if (name := row.values_list(file.field.name, flat=True).first()) in {None, "", file.name}:
            raise
        return attachment_storage().open(name)


def mark_held(*files: FieldFile) -> None:
    """Call in the transaction that saves the files' names in their attachment."""
    StrayFile.objects.filter(name__in=[file.name for file in files if file]).delete()


def discard(*files: FieldFile) -> None:
    """Delete files that no attachment came to hold. What fails is left for a later try."""
    _discard([file.name for file in files if file.name])


def before_attachment_deleted(instance: Attachment, **kwargs: object) -> None:
    # Not from the instance, which may have been loaded before a file was derived.
    rows = Attachment.objects.filter(pk=instance.pk).values_list(*Attachment.FILE_FIELDS)
    let_go([name for row in rows for name in row if name])


def let_go(names: Sequence[str]) -> None:
    """Call in the transaction that takes files from their attachment. They go once it commits."""
    StrayFile.objects.bulk_create((StrayFile(name=name) for name in names), ignore_conflicts=True)
    kit_connection().on_commit(partial(_delete_quietly, names))


def delete_strays() -> None:
    """Try every file that is due, and then raise the storage's first error."""
    errors: list[Exception] = []
    for batch in batches(StrayFile.objects.filter(due_at__lte=timezone.now())):
        errors = errors[:1] + _delete(_not_held([stray.name for stray in batch]))
    if errors:
        raise errors[0]


def _not_held(names: Sequence[str]) -> list[str]:
    """A restored backup, or a site's own copy of a row, may hold a file again."""
    holding = Q(*((f"{field}__in", names) for field in Attachment.FILE_FIELDS), _connector=Q.OR)
    rows = Attachment.objects.filter(holding).values_list(*Attachment.FILE_FIELDS)
    held = {name for row in rows for name in row}
    StrayFile.objects.filter(name__in=held).delete()
    return [name for name in names if name not in held]


def _discard(names: Sequence[str]) -> None:
    with suppress(DatabaseError):  # Then they are due a little later.
        StrayFile.objects.filter(name__in=names).update(due_at=timezone.now())
    _delete_quietly(names)


def _delete_quietly(names: Sequence[str]) -> None:
    try:
        errors = _delete(names)
    except DatabaseError as error:
        errors = [error]
    if errors:
        logger.error("A file is left for prune_threads to delete", exc_info=errors[0])


def _delete(names: Sequence[str]) -> list[Exception]:
    gone, errors = [], []
    for name in names:
        try:
            attachment_storage().delete(name)
        except Exception as error:
            errors.append(error)
        else:
            gone.append(name)
    StrayFile.objects.filter(name__in=gone).delete()
    return errors
