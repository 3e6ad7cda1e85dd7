"""Keeping an attachment's converted form beside the original, so that it is made once."""

from django.core.files.base import ContentFile
from django.db import transaction
from django.db.models.fields.files import FieldFile

from conversation_kit.exceptions import Refused
from conversation_kit.models import Attachment

from . import types
from .readers import codecs
from .readers.base import Converted

DERIVED = ["converted", "converted_type", "converted_size", "length", "preview", "encoding"]


def keep(attachment: Attachment, original: bytes, converted: Converted) -> None:
    """Write the derived files to the storage, and fill in the row without saving it."""
    attachment.converted_type = converted.media_type
    attachment.converted_size = len(converted.data)
    attachment.length = converted.length
    attachment.encoding = converted.encoding
    if converted.data != original:
        attachment.converted.save("converted", ContentFile(converted.data), save=False)
    if converted.preview:
        attachment.preview.save("preview", ContentFile(converted.preview), save=False)


def ensure_converted(attachment: Attachment) -> None:
    """Convert one that was imported, or stored by an earlier release. Blocks.

    Raises ``Refused`` if it cannot be converted, and ``FileNotFoundError`` if it is gone.
    """
    if not (attachment.converted_type or attachment.problem):
        _convert_late(attachment)
    if attachment.problem:
        raise Refused("invalid", attachment.problem)


def read(file: FieldFile, limit: int | None = None) -> bytes:
    with file.storage.open(file.name or "", "rb") as opened:
        data: bytes = opened.read() if limit is None else opened.read(limit)
        return data


def delete_files(*files: FieldFile) -> None:
    for file in files:
        if file.name:
            file.storage.delete(file.name)


def delete_stored_files(instance: Attachment, using: str, **kwargs: object) -> None:
    """Delete an attachment's files, once the deletion of its row is committed."""
    transaction.on_commit(lambda: delete_files(*instance.stored_files), using, robust=True)


def _convert_late(attachment: Attachment) -> None:
    original = read(attachment.file)
    try:
        converted = types.convert(original, attachment.name, codecs.named(attachment.encoding))
        keep(attachment, original, converted)
    except Refused as refused:
        if refused.code in {"unavailable", "unsupported_type"}:
            raise  # The site may yet mend its converter, or add one.
        attachment.problem = refused.message[:255]
    fields = {name: getattr(attachment, name) for name in [*DERIVED, "problem"]}
    row = Attachment.objects.filter(pk=attachment.pk)
    if row.filter(converted_type="", problem="").update(**fields):
        return
    # It was deleted meanwhile, or someone else was quicker.
    delete_files(attachment.converted, attachment.preview)
    try:
        attachment.refresh_from_db()
    except Attachment.DoesNotExist:
        raise FileNotFoundError(attachment.pk) from None
