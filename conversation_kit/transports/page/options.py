"""What the page may offer this person, with this assistant."""

from django.http import Http404, HttpRequest, HttpResponse, JsonResponse

from conversation_kit.access import policy, subjects
from conversation_kit.assistants import call_hook_blocking, get_assistant
from conversation_kit.conf import conf
from conversation_kit.identity import Identity
from conversation_kit.text.cleaning import database_safe

from .decorators import route


@route("GET")
def options(request: HttpRequest, identity: Identity) -> HttpResponse:
    alias, key = request.GET.get("agent") or "default", request.GET.get("subject")
    if alias not in conf.AGENTS:
        raise Http404
    assistant, user = get_assistant(alias), identity.user
    subject = subjects.named(identity, alias, key) if key else None
    needs_subject = not key and subjects.offered_to(identity, alias) is not None
    starters = [] if needs_subject else call_hook_blocking(assistant.get_starters, user, subject)
    if thread_id := database_safe(request.GET.get("thread", "")):  # It keeps its own agent.
        thread = policy.open_threads(identity).filter(pk=thread_id, agent__in=list(conf.AGENTS))
        assistant = get_assistant(thread.values_list("agent", flat=True).first() or alias)
    choices = call_hook_blocking(assistant.get_model_choices, user)
    return JsonResponse(
        {
            "models": [{"key": key, "label": str(label)} for key, label in choices.items()],
            "starters": [str(starter) for starter in starters],
            "allowRedo": assistant.allow_redo,
            "allowAttachments": assistant.allow_attachments,
            "accepts": {
                "context": assistant.accept_client_context,
                "tools": assistant.accept_client_tools,
            },
            "needsSubject": needs_subject,
        }
    )
