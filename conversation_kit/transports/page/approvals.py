"""The route that shows an owner a call that waits, and reads the form that they fill in."""

import uuid

from django.http import Http404, HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext
from pydantic import BaseModel, Field

from conversation_kit.access import auditing, policy
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models.runs import open_approvals
from conversation_kit.tools import previews, waiting

from .decorators import body_as, route


class Entered(BaseModel):
    """The body of a request to read a form: each name and value, as a browser would post them."""

    data: list[tuple[str, str]] = Field(fail_fast=True)


@route("GET", "POST")
def approval(
    request: HttpRequest, identity: Identity, thread_id: str, key: uuid.UUID
) -> HttpResponse:
    """Nothing is decided here. That takes a request to the thread, as for any approval."""
    thread = get_object_or_404(policy.open_threads(identity).defer("conversation"), pk=thread_id)
    call = get_object_or_404(open_approvals(), thread=thread, key=key)
    auditing.note_read(thread_id, identity.user, "page")
    if request.method == "GET":
        shown: dict[str, object] = {"preview": previews.render(call)}
        if waiting.has_form(call):
            with waiting.opened(waiting.request_for(thread, identity), call) as form:
                shown |= {"html": form.render(), "form": form.describe()}
        return JsonResponse(shown)
    if not waiting.has_form(call):
        raise Http404
    if not call.owner_may_approve:
        raise Refused("forbidden", gettext("Someone else has to answer this request."))
    data = QueryDict(mutable=True)
    for name, value in body_as(Entered, request).data:
        data.appendlist(name, value)
    with waiting.opened(waiting.request_for(thread, identity), call) as form:
        submitted = form.submit(data)
    return JsonResponse({"arguments": submitted.arguments, "html": submitted.html})
