"""The owner's copy of a thread: what the chat page shows them, and no more."""

from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.urls import re_path
from django.utils.translation import gettext
from django.views.decorators.http import require_safe

from . import documents, transcript
from .bulk import stored_text
from .history import Record
from .identity import identify
from .models import THREAD_ID_PATTERN, Thread


@require_safe
@transaction.non_atomic_requests
def download(request: HttpRequest, thread_id: str, format: str) -> HttpResponse:  # noqa: A002
    identity = identify(request)
    if identity is None:
        return _refusal(401, "unauthenticated", gettext("Sign in to download a chat."))
    thread = Thread.objects.filter(identity.owned, pk=thread_id).defer("conversation").first()
    if thread is None:
        raise Http404
    record = Record.parse(stored_text(thread_id))
    if record.problem:
        message = gettext("This chat's stored conversation cannot be read: %(cause)s.")
        return _refusal(409, "unreadable", message % {"cause": record.problem})
    write = documents.as_json if format == "json" else documents.as_markdown
    return documents.as_download(
        write(thread, transcript.entries(record.messages)), thread_id, format
    )


def _refusal(status: int, code: str, message: str) -> HttpResponse:
    return JsonResponse({"code": code, "message": message}, status=status)


urlpatterns = [
    re_path(
        rf"^threads/(?P<thread_id>{THREAD_ID_PATTERN})/download\.(?P<format>json|md)$",
        download,
        name="download",
    )
]
