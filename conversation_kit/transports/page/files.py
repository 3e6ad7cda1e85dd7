"""The routes that take and give bytes. Nothing that they serve can run in a browser."""

import uuid

from django.core.files.base import File
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.http import content_disposition_header

from conversation_kit.access import auditing, policy
from conversation_kit.assistants import Assistant, get_assistant
from conversation_kit.conf import conf
from conversation_kit.db.transactions import write_transaction
from conversation_kit.exceptions import Refused
from conversation_kit.files import conversions, inline, types, uploads
from conversation_kit.files.readers.base import TEXT, type_by_signature
from conversation_kit.files.uploads import too_large_message as too_large_message
from conversation_kit.identity import Identity
from conversation_kit.models import Attachment

from .decorators import route
from .threads import readable_entry


@route("GET", "POST")
def upload(request: HttpRequest, identity: Identity) -> HttpResponse:
    policy.check_may_attach(request.GET.get("agent", ""))
    alias = request.GET.get("agent") or "default"
    assistant = get_assistant(alias) if alias in conf.AGENTS else Assistant()
    if request.method == "GET":
        return JsonResponse(
            {"notes": uploads.notes_on(_named(request, identity), identity, assistant)}
        )
    attachment = uploads.store(_sent_file(request), identity)
    url = reverse("conversation_kit:attachment", args=[attachment.pk])
    about = {
        "id": attachment.pk,
        "name": attachment.name,
        "mediaType": attachment.media_type,
        "url": url,
        "encoding": attachment.encoding,
        "preview": f"{url}?preview=1" if attachment.preview else "",
        "notes": uploads.notes_on([attachment], identity, assistant)[str(attachment.pk)],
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
    if found.thread_id:
        _note_read(found.thread_id, identity, "file")
    try:
        if "preview" in request.GET and not found.is_download:
            conversions.ensure_converted(found)
            return _preview(conversions.read(found.preview) if found.preview else b"")
        data = conversions.read(found.file)
    except (FileNotFoundError, Refused):
        raise Http404 from None
    if found.is_download:  # Its bytes may be anything, so no browser should open it in place.
        return _inert(data, types.UNKNOWN, found.name)
    return _inert(data, found.media_type, found.name, is_utf8=not found.encoding)


@route("GET")
def message_file(
    request: HttpRequest, identity: Identity, thread_id: str, message_id: str, number: int
) -> HttpResponse:
    files = readable_entry(thread_id, message_id, identity).files
    if number >= len(files) or not (file := files[number]).data:
        raise Http404
    _note_read(thread_id, identity, "file")
    if "preview" in request.GET:
        try:
            return _preview(inline.convert(file.data, file.media_type).preview)
        except Refused:
            raise Http404 from None
    name = f"file-{number + 1}{types.extension_for(file.media_type)}"
    return _inert(file.data, type_by_signature(file.data) or types.UNKNOWN, name)


@route("GET")
def message_text(
    request: HttpRequest, identity: Identity, thread_id: str, message_id: str
) -> HttpResponse:
    text = readable_entry(thread_id, message_id, identity).text
    _note_read(thread_id, identity, "page")
    return _inert(text.encode(), TEXT, "text.txt")


def _note_read(thread_id: str, identity: Identity, via: auditing.Via) -> None:
    own = policy.own_threads(identity).filter(pk=thread_id)
    if policy.reads_as_staff(identity) and not own.exists():
        auditing.note_staff_read(thread_id, identity.user, via)
    else:
        auditing.note_read(thread_id, identity.user, via)


def _named(request: HttpRequest, identity: Identity) -> list[Attachment]:
    try:
        ids = [uuid.UUID(key) for key in request.GET.get("ids", "").split(",")]
    except ValueError:
        raise Refused("invalid", "Give ?ids= as attachments' ids, with commas between.") from None
    uploads.check_count(len(ids))
    found = policy.own_attachments(identity).filter(is_download=False).in_bulk(ids)
    return [found[key] for key in dict.fromkeys(ids) if key in found]


def _sent_file(request: HttpRequest) -> "File[bytes]":
    # Daphne parses a multipart body on its event loop, and leaves a raw one alone.
    if request.content_type == types.UNKNOWN and (name := request.GET.get("name")):
        return File(request, name)  # type: ignore[arg-type]
    if file := request.FILES.get("file"):
        return file
    raise Refused(
        "invalid",
        "Send the file as application/octet-stream with ?name=,"
        ' or as multipart/form-data in the field "file".',
    )


def _preview(data: bytes) -> HttpResponse:
    if not (media_type := type_by_signature(data)):
        raise Http404
    return _inert(data, media_type, f"preview{types.extension_for(media_type)}")


def _inert(data: bytes, media_type: str, name: str, *, is_utf8: bool = True) -> HttpResponse:
    if media_type not in types.BUILT_IN:  # A site may add a type that holds scripts, such as SVG.
        media_type = types.UNKNOWN
    headers = {
        "Content-Type": f"{TEXT}; charset=utf-8" if media_type == TEXT and is_utf8 else media_type,
        "Content-Disposition": content_disposition_header(
            not media_type.startswith("image/"), name
        ),
        "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HttpResponse(data, headers=headers)
