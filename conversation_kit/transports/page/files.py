"""The routes that take and give bytes. Nothing that they serve can run in a browser."""

import mimetypes
import re
import uuid
from datetime import timedelta

from django.core.files.uploadedfile import UploadedFile
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.translation import gettext

from conversation_kit.access import policy
from conversation_kit.conf import conf
from conversation_kit.db.transactions import write_transaction
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import Attachment
from conversation_kit.retention import cleanup
from conversation_kit.text.cleaning import database_safe

from .decorators import route
from .threads import readable_entry

SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}
TEXT = "text/plain"

#: One payer may hold this many messages' worth of files that no message uses.
UNSENT_MESSAGES = 5


@route("POST")
def upload(request: HttpRequest, identity: Identity) -> HttpResponse:
    if (file := request.FILES.get("file")) is None:
        raise Refused("invalid", 'Send the file as multipart/form-data, in the field "file".')
    attachment = Attachment(
        owner_id=identity.user.pk,
        guest=identity.guest,
        payer=identity.payer,
        name=database_safe(file.name or ""),
        media_type=_checked_type(file),
        size=file.size or 0,
    )
    # Before the transaction, because a remote storage is slow.
    attachment.file.save("upload", file, save=False)
    try:
        with write_transaction(lock=f"uploads:{identity.payer}"):
            _check_quota(identity.payer)
            attachment.save(force_insert=True)
    except Exception:
        attachment.file.delete(save=False)
        raise
    about = {
        "id": attachment.pk,
        "name": attachment.name,
        "mediaType": attachment.media_type,
        "url": reverse("conversation_kit:attachment", args=[attachment.pk]),
    }
    return JsonResponse(about, status=201)


@route("GET", "DELETE")
def attachment(request: HttpRequest, identity: Identity, attachment_id: uuid.UUID) -> HttpResponse:
    if request.method == "DELETE":
        own = policy.own_attachments(identity)
        with write_transaction():
            get_object_or_404(own.select_for_update(), pk=attachment_id, thread=None).delete()
        return HttpResponse(status=204)
    found = get_object_or_404(policy.readable_attachments(identity), pk=attachment_id)
    try:
        with found.file.open("rb") as file:
            return _inert(file.read(), found.media_type, found.name)
    except FileNotFoundError:
        raise Http404 from None


@route("GET")
def message_file(
    request: HttpRequest, identity: Identity, thread_id: str, message_id: str, number: int
) -> HttpResponse:
    files = readable_entry(thread_id, message_id, identity).files
    if number >= len(files) or not (file := files[number]).data:
        raise Http404
    name = f"file-{number + 1}{mimetypes.guess_extension(file.media_type) or ''}"
    return _inert(file.data, _type_by_signature(file.data) or "application/octet-stream", name)


@route("GET")
def message_text(
    request: HttpRequest, identity: Identity, thread_id: str, message_id: str
) -> HttpResponse:
    return _inert(readable_entry(thread_id, message_id, identity).text.encode(), TEXT, "text.txt")


def too_large_message() -> str:
    limit = filesizeformat(conf.MAX_ATTACHMENT_BYTES)
    return gettext("The file is larger than %(limit)s.") % {"limit": limit}


def _checked_type(file: "UploadedFile[bytes]") -> str:
    """Go by the bytes, because the name and the declared type are the client's word."""
    if not file.size:
        raise Refused("invalid", gettext("The file is empty."))
    if file.size > conf.MAX_ATTACHMENT_BYTES:
        raise Refused("too_large", too_large_message())
    data = file.read()
    if media_type := _type_by_signature(data):
        return media_type
    try:
        if "\0" not in data.decode():
            return TEXT
    except UnicodeDecodeError:
        pass
    message = gettext("Attach a PNG, JPEG, GIF or WebP image, a PDF, or text saved as UTF-8.")
    raise Refused("unsupported_type", message)


def _type_by_signature(data: bytes) -> str | None:
    return next((name for name, start in SIGNATURES.items() if re.match(start, data)), None)


def _check_quota(payer: str) -> None:
    theirs, now = Attachment.objects.filter(payer=payer), timezone.now()
    cleanup.unused_uploads().filter(payer=payer).delete()
    if conf.RATE_LIMIT is None:
        return
    recent = theirs.filter(created_at__gt=now - timedelta(minutes=1))
    if recent.count() >= max(conf.RATE_LIMIT, conf.MAX_ATTACHMENTS):
        raise Refused("rate_limited", gettext("Too many files. Wait a minute and try again."))
    if theirs.filter(thread=None).count() >= UNSENT_MESSAGES * conf.MAX_ATTACHMENTS:
        message = gettext("Too many files are attached to unsent messages. Try again tomorrow.")
        raise Refused("rate_limited", message)


def _inert(data: bytes, media_type: str, name: str) -> HttpResponse:
    headers = {
        "Content-Type": f"{TEXT}; charset=utf-8" if media_type == TEXT else media_type,
        "Content-Disposition": content_disposition_header(
            not media_type.startswith("image/"), name
        ),
        "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HttpResponse(data, headers=headers)
