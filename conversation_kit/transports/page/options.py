"""What the page may offer this person, with this assistant."""

from django.http import Http404, HttpRequest, HttpResponse, JsonResponse

from conversation_kit.access import subjects
from conversation_kit.assistants import call_hook_blocking, get_assistant
from conversation_kit.conf import conf
from conversation_kit.identity import Identity

from .decorators import route


@route("GET")
def options(request: HttpRequest, identity: Identity) -> HttpResponse:
    alias, key = request.GET.get("agent") or "default", request.GET.get("subject")
    if alias not in conf.AGENTS:
        raise Http404
    assistant, user = get_assistant(alias), identity.user
    subject = subjects.named(identity, alias, key) if key else None
    needs_subject = not key and subjects.offered_to(identity, alias) is not None
    choices = call_hook_blocking(assistant.get_model_choices, user)
    starters = [] if needs_subject else call_hook_blocking(assistant.get_starters, user, subject)
    return JsonResponse(
        {
            "models": [{"key": key, "label": str(label)} for key, label in choices.items()],
            "starters": [str(starter) for starter in starters],
            "allowDelete": assistant.allow_delete,
            "allowRedo": assistant.allow_redo,
            "allowAttachments": assistant.allow_attachments,
            "needsSubject": needs_subject,
        }
    )
