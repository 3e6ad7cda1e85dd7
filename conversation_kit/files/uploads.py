"""Taking a file in: checking it, converting it and storing it, until a prompt uses it."""

import threading
import uuid
from collections.abc import Sequence
from datetime import timedelta
from pathlib import PurePath
from typing import Any
from weakref import WeakValueDictionary

from django.core.files.base import ContentFile, File
from django.db.models import QuerySet
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.translation import gettext

from conversation_kit.conf import conf
from conversation_kit.db.transactions import kit_connection, write_transaction
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import Attachment
from conversation_kit.text.cleaning import database_safe

from . import conversions, types

#: How long an upload waits for a prompt to use it.
UPLOAD_LIFETIME = timedelta(days=1)
#: One payer may hold this many messages' worth of files that no message uses.
UNSENT_MESSAGES = 5
MAX_NAME_CHARS = 255

#: One payer's files take turns, so that they cannot keep everyone else's waiting.
_turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()


def store(file: "File[Any]", identity: Identity, codecs: Sequence[str] = ()) -> Attachment:
    """Make an unsent attachment, or raise ``Refused`` and leave nothing. Blocks."""
    name = clean_name(file.name or "")
    types.check_allowed(name)
    _check_quota(identity.payer)  # Before the work; the check that counts is below.
    if not (connection := kit_connection()).in_atomic_block:
        connection.close_if_unusable_or_obsolete()  # Back to its pool, for the wait.
    with _turns.setdefault(identity.payer, threading.Semaphore()):
        data = _read(file)
        converted = types.convert(data, name, codecs)
    types.check_allowed(name, converted.original_type)
    attachment = Attachment(
        owner_id=identity.user.pk,
        guest=identity.guest,
        payer=identity.payer,
        name=name,
        media_type=converted.original_type,
        size=len(data),
    )
    try:
        # Before the transaction, because a remote storage is slow.
        attachment.file.save("upload", ContentFile(data), save=False)
        conversions.keep(attachment, data, converted)
        with write_transaction(lock=f"uploads:{identity.payer}"):
            unused_uploads().filter(payer=identity.payer).delete()
            _check_quota(identity.payer)
            attachment.save(force_insert=True)
    except BaseException:
        conversions.delete_files(*attachment.stored_files)
        raise
    return attachment


def store_files(files: Sequence["File[Any]"], identity: Identity) -> list[uuid.UUID]:
    """Store all the files of one prompt, or none of them, and return their ids. Blocks."""
    check_count(len(files))
    ids: list[uuid.UUID] = []
    try:
        for file in files:
            ids.append(_store_whole(file, identity).pk)
    except BaseException:
        discard_unsent(ids)
        raise
    return ids


def discard_unsent(ids: Sequence[uuid.UUID]) -> None:
    with write_transaction():
        Attachment.objects.filter(pk__in=ids, thread=None).delete()


def unused_uploads() -> QuerySet[Attachment]:
    return Attachment.objects.filter(thread=None, created_at__lt=timezone.now() - UPLOAD_LIFETIME)


def check_count(files: int) -> None:
    if files > conf.MAX_ATTACHMENTS:
        message = gettext("A message can have at most %(limit)s files.")
        raise Refused("too_large", message % {"limit": conf.MAX_ATTACHMENTS})


def too_large_message() -> str:
    limit = filesizeformat(conf.MAX_ATTACHMENT_BYTES)
    return gettext("The file is larger than %(limit)s.") % {"limit": limit}


def _store_whole(file: "File[Any]", identity: Identity) -> Attachment:
    was_closed = file.closed  # As a model's file is.
    try:
        if was_closed:
            file.open("rb")
        elif file.seekable():
            file.seek(0)  # A form's validation may have read it.
        return store(file, identity)
    except Refused as refused:
        raise Refused(refused.code, f"{clean_name(file.name or '')}: {refused.message}") from None
    finally:
        if was_closed:
            file.close()


def _read(file: "File[Any]") -> bytes:
    data = file.read(conf.MAX_ATTACHMENT_BYTES + 1)
    data = data.encode() if isinstance(data, str) else bytes(data)
    if len(data) > conf.MAX_ATTACHMENT_BYTES:
        raise Refused("too_large", too_large_message())
    return data


def clean_name(name: str) -> str:
    """Return the last part of a path, on one line and short enough, with its extension."""
    last = database_safe(name).replace("\\", "/").rpartition("/")[2]
    name = "".join(c for c in " ".join(last.splitlines()) if c >= " ").strip() or "file"
    if len(name) <= MAX_NAME_CHARS:
        return name
    extension = PurePath(name).suffix[:20]
    return name[: MAX_NAME_CHARS - len(extension)] + extension


def _check_quota(payer: str) -> None:
    if not (payer and conf.RATE_LIMIT):
        return
    theirs, now = Attachment.objects.filter(payer=payer), timezone.now()
    recent = theirs.filter(created_at__gt=now - timedelta(minutes=1))
    if recent.count() >= max(conf.RATE_LIMIT, conf.MAX_ATTACHMENTS):
        raise Refused("rate_limited", gettext("Too many files. Wait a minute and try again."))
    unsent = theirs.filter(thread=None, created_at__gte=now - UPLOAD_LIFETIME)
    if unsent.count() >= UNSENT_MESSAGES * conf.MAX_ATTACHMENTS:
        message = gettext("Too many files are attached to unsent messages. Try again tomorrow.")
        raise Refused("rate_limited", message)
