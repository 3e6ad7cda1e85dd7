"""Keeping an attachment's converted form beside the original, so that it is made once."""

import json
import logging
import threading
from collections.abc import Sequence

from cachetools import TTLCache, cached
from django.db.models import Q
from django.db.models.fields.files import FieldFile

from conversation_kit.assistants import get_assistant, is_default
from conversation_kit.conf import MIB, conf
from conversation_kit.db.transactions import write_transaction
from conversation_kit.exceptions import Refused
from conversation_kit.models import Attachment

from . import storing, types
from .converting import pdf_text
from .readers.base import PDF, TEXT, Converted

logger = logging.getLogger("conversation_kit")

DERIVED = [
    *["converted", "converted_type", "converted_size", "length", "piece_sizes"],
    *["preview", "encoding", "notes", "problem"],
]

#: Python's names, where rows and exports of earlier releases have another.
CODECS = {"Big5": "big5hkscs", "EUC-KR": "cp949", "Shift JIS": "cp932", "Windows-874": "cp874"}

#: Every turn sends a thread's files again, and a remote storage takes three calls for each.
#: A name is never used twice, so no entry goes stale.
_recent: TTLCache[object, bytes] = TTLCache(32 * MIB, ttl=30 * 60, getsizeof=len)


def awaits_screening(attachment: Attachment) -> bool:
    """Whether it may yet be sent to an assistant that screens. No copy of its words is stored."""
    if attachment.thread_id or attachment.is_screened:
        return False
    return not all(is_default(get_assistant(alias).screen_input) for alias in conf.AGENTS)


def keep_of_upload(attachment: Attachment, original: bytes, converted: Converted) -> None:
    """``keep``, unless that would store words that have yet to be screened."""
    is_copy = converted.media_type in {TEXT, PDF} and converted.data != original
    if is_copy and awaits_screening(attachment):
        attachment.encoding, attachment.notes = converted.encoding, json.dumps(converted.notes)
    else:
        keep(attachment, original, converted)


def keep(attachment: Attachment, original: bytes, converted: Converted) -> None:
    """Write the derived files to the storage, and fill in the row without saving it."""
    attachment.converted_type = converted.media_type
    attachment.converted_size = len(converted.data)
    attachment.length = converted.length
    attachment.piece_sizes = converted.piece_sizes
    attachment.encoding = converted.encoding
    attachment.notes = json.dumps(converted.notes)
    if converted.data != original:
        storing.write(attachment.converted, converted.data)
    if converted.preview:
        storing.write(attachment.preview, converted.preview)


def ensure_converted(attachment: Attachment) -> None:
    """Convert one that was imported, or stored by an earlier release. Blocks.

    Raises ``Refused`` if it cannot be converted, and ``FileNotFoundError`` if it is gone.
    """
    if not (attachment.converted_type or attachment.problem or awaits_screening(attachment)):
        _convert_late(attachment)
    if attachment.problem:
        raise Refused("invalid", attachment.problem)


def ensure_text(attachment: Attachment) -> None:
    """Read a PDF's text, unless that was done before. Blocks, and raises as the above does."""
    if attachment.text:
        return
    text = pdf_text(fetch(attachment.converted or attachment.file))
    storing.write(attachment.text, text.data)
    attachment.text_length, attachment.notes = text.length, json.dumps(text.notes)
    _save_once(attachment, Q(text=""), ["text", "text_length", "notes"], [attachment.text])


def replace_text(attachment: Attachment, text: str | None) -> None:
    """Give the model this text for a file or, without one, forget the text that was made of it."""
    made = Attachment()
    if text is not None:  # Never empty, since without a file of its own the original would count.
        keep(
            made,
            b"",
            Converted.from_text(text or " ", attachment.media_type, attachment.parsed_notes),
        )
    elif attachment.converted_type not in {TEXT, PDF}:
        return
    row = Attachment.objects.filter(pk=attachment.pk)
    values = {name: getattr(made, name) for name in [*DERIVED, "text"] if name != "encoding"}
    with write_transaction():
        for names in row.select_for_update().values_list("converted", "text"):
            storing.let_go([name for name in names if name])
            storing.mark_held(made.converted)
        row.update(**values)


def fetch(file: FieldFile, limit: int | None = None) -> bytes:
    """Read a file for the model. Whatever the storage fails with, raise ``FileNotFoundError``."""
    try:
        return read(file, limit)
    except Exception as error:  # S3 says 403 of a missing file, unless the site may list them.
        logger.warning("The stored file %s cannot be read", file.name, exc_info=True)
        raise FileNotFoundError(file.name) from error


fetch_again = cached(_recent, lambda file, limit: (file.name, limit), threading.Lock())(fetch)


def read(file: FieldFile, limit: int | None = None) -> bytes:
    with storing.open_file(file) as opened:
        data: bytes = opened.read() if limit is None else opened.read(limit)
        return data


def _convert_late(attachment: Attachment) -> None:
    original = fetch(attachment.file)
    encoding = CODECS.get(attachment.encoding, attachment.encoding)
    try:
        converted = types.convert(original, attachment.name, encoding)
        keep(attachment, original, converted)
    except Refused as refused:
        if refused.code in {"unavailable", "unsupported_type"}:
            raise  # The site may yet mend its converter, or add one.
        attachment.problem = refused.message[:255]
    made = [attachment.converted, attachment.preview]
    _save_once(attachment, Q(converted_type="", problem=""), DERIVED, made)


def _save_once(
    attachment: Attachment, unsaved: Q, fields: Sequence[str], made: Sequence[FieldFile]
) -> None:
    values = {name: getattr(attachment, name) for name in fields}
    if Attachment.objects.filter(unsaved, pk=attachment.pk).update(**values):
        storing.mark_held(*made)
        return
    # It was deleted meanwhile, or someone else was quicker.
    storing.discard(*made)
    try:
        attachment.refresh_from_db()
    except Attachment.DoesNotExist:
        raise FileNotFoundError(attachment.pk) from None
