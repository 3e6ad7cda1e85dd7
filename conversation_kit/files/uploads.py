"""Taking a file in: checking it, converting it and storing it, until a prompt uses it."""

import threading
import uuid
from collections.abc import Sequence
from datetime import timedelta
from pathlib import PurePath
from typing import Any
from weakref import WeakValueDictionary

from django.core.files.base import File
from django.db.models import Q, QuerySet, Sum
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.translation import gettext

from conversation_kit.assistants import Assistant, call_hook_blocking
from conversation_kit.conf import conf
from conversation_kit.db.transactions import kit_connection, write_transaction
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import Attachment, UploadAttempt
from conversation_kit.text.cleaning import database_safe

from . import bounds, conversions, storing, types
from .notes import in_words
from .thread_files import StoredFile

#: How long an upload waits for a prompt to use it.
UPLOAD_LIFETIME = timedelta(days=1)
#: One payer may hold this many messages' worth of files that no message uses.
UNSENT_MESSAGES = 5
MAX_NAME_CHARS = 255

#: One payer's files take turns, so that they cannot keep everyone else's waiting.
_turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()


def store(file: "File[Any]", identity: Identity) -> Attachment:
    """Make an unsent attachment, or raise ``Refused`` and leave nothing. Blocks."""
    name = clean_name(file.name or "")
    types.check_allowed(name)
    _count_attempt(identity.payer)
    _check_room(identity, 1)  # Before the work; the check that counts is below.
    with _turn_of(identity):
        data = _read(file)
        converted = types.convert(data, name)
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
        storing.write(attachment.file, data)
        conversions.keep_of_upload(attachment, data, converted)
        with write_transaction(lock=f"uploads:{identity.payer}"):
            unused_uploads().filter(payer=identity.payer).delete()
            _check_room(identity, len(data))
            attachment.save(force_insert=True)
            storing.mark_held(*attachment.stored_files)
    except BaseException:
        storing.discard(*attachment.stored_files)
        raise
    return attachment


def notes_on(
    attachments: Sequence[Attachment], identity: Identity, assistant: Assistant
) -> dict[str, list[str]]:
    """Say, by id, what would be cut, left out or guessed if one message had them all. Blocks."""
    files = [StoredFile(attachment) for attachment in attachments]
    sent = [file for file in files if call_hook_blocking(assistant.sends_to_model, file)]
    with _turn_of(identity):  # A long PDF's text is read now.
        notes = bounds.notes_on(sent)
    return {
        file.id: in_words(notes.get(file, attachment.parsed_notes), gettext)
        for file, attachment in zip(files, attachments, strict=True)
    }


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


def past_attempts() -> QuerySet[UploadAttempt]:
    return UploadAttempt.objects.filter(created_at__lte=timezone.now() - timedelta(minutes=1))


def check_count(files: int) -> None:
    if files > conf.MAX_ATTACHMENTS:
        message = gettext("A message can have at most %(limit)s files.")
        raise Refused("too_large", message % {"limit": conf.MAX_ATTACHMENTS})


def too_large_message() -> str:
    limit = filesizeformat(conf.MAX_ATTACHMENT_BYTES)
    return gettext("The file is larger than %(limit)s.") % {"limit": limit}


def _turn_of(identity: Identity) -> threading.Semaphore:
    if not (connection := kit_connection()).in_atomic_block:
        connection.close_if_unusable_or_obsolete()  # Back to its pool, for the wait.
    return _turns.setdefault(identity.payer, threading.Semaphore())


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


def _count_attempt(payer: str) -> None:
    if not (payer and conf.RATE_LIMIT):
        return
    most = max(conf.RATE_LIMIT, conf.MAX_ATTACHMENTS)
    with write_transaction(lock=f"uploads:{payer}"):
        past_attempts().filter(payer=payer).delete()
        if UploadAttempt.objects.filter(payer=payer).count() >= most:
            raise Refused("rate_limited", gettext("Too many files. Wait a minute and try again."))
        UploadAttempt.objects.create(payer=payer)


def _check_room(identity: Identity, size: int) -> None:
    if not identity.payer:  # The site's own code.
        return
    # A guest's count by network, since cookies are easy to drop.
    theirs = Q(payer=identity.payer, owner=None) if identity.guest else Q(owner=identity.user.pk)
    expired = Q(thread=None, created_at__lt=timezone.now() - UPLOAD_LIFETIME)
    uploads = Attachment.objects.filter(theirs, ~expired, is_download=False)
    most_unsent = UNSENT_MESSAGES * conf.MAX_ATTACHMENTS
    if conf.RATE_LIMIT and uploads.filter(thread=None).count() >= most_unsent:
        message = gettext("Too many files are attached to unsent messages. Try again tomorrow.")
        raise Refused("rate_limited", message)
    limit = conf.MAX_STORED_BYTES
    if limit is not None and uploads.aggregate(all=Sum("size", default=0))["all"] + size > limit:
        message = gettext("Your files would take more than %(limit)s. Delete a chat that has some.")
        raise Refused("too_large", message % {"limit": filesizeformat(limit)})
