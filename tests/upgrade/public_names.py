"""Describes the names in the release's manual, in whichever checkout is imported."""

import inspect
from pkgutil import resolve_name

from django.core.management import load_command_class

NAMES = {
    "asgi": "application",
    "assistants": """Assistant Assistant.can_chat Assistant.can_approve Assistant.get_deps
        Assistant.get_usage_limits Assistant.get_budgets Assistant.history_window
        Assistant.accept_client_tools Assistant.accept_client_context
        Assistant.accept_client_state Budget PendingCall BillingAccount Assistant.get_subjects
        Assistant.get_billing_account Assistant.get_model_choices Assistant.get_language_model
        Assistant.get_title_model Assistant.get_starters Assistant.get_display_name
        Assistant.sends_to_model Assistant.history_step Assistant.title_model
        Assistant.allow_delete Assistant.allow_redo Assistant.allow_attachments""",
    "attachments": "get_files aget_files ThreadFile.open ThreadFile.read_text",
    "chat": """Answer ask aask stream astream approve aapprove deny adeny resolve aresolve
        get_messages aget_messages submit asubmit post apost hand_over ahand_over take_over
        atake_over hand_back ahand_back""",
    "consumers": "ChatConsumer.as_asgi",
    "erasure": "erase",
    "evals": "ratings ask aask Question Rating",
    "exceptions": "ChatError Refused RunFailed ThreadNotFound",
    "health": "status Status",
    "identity": "Identity",
    "markdown": "render",
    "middleware": "SanitizeHistoryMiddleware LimitsMiddleware",
    "models": """Thread.owner Thread.conversation Thread.title Run.status Run.owner Run.agent
        Run.model Run.input_tokens Run.output_tokens Run.cost Run.started_at Run.finished_at
        Run.error_code Run.error ExactCharField attachment_storage attachment_path Run.client_id
        Run.request_id Run.attempt Run.retried Thread.subject Thread.handover Thread.unread
        ThreadRelation""",
    "routing": "websocket_urlpatterns",
    "signals": "run_started run_finished run_refused handover_changed thread_deleted",
    "stores": """ConversationStore.load ConversationStore.save ConversationStore.delete
        DjangoConversationStore DjangoConversationStore.load DjangoConversationStore.save
        DjangoConversationStore.delete InMemoryConversationStore get_store""",
    "templatetags.conversation_kit": "conversation_chat",
    "testing": "Script Script.results call check_store",
    "ui": "Card Download Source progress",
    "urls": "urlpatterns",
    "usage": "total totals record arecord Total",
}
PATHS = [f"{module}:{name}" for module, names in NAMES.items() for name in names.split()]
COMMANDS = ["export_threads", "import_threads", "prune_threads", "rebuild_search"]
#: Their other fields are the kit's own.
DOCUMENTED_FIELDS = {
    "identity:Identity": ["user", "expires_at"],
    "templatetags.conversation_kit:conversation_chat": [
        "mode",
        "agent",
        "title",
        "subject",
        "thread",
    ],
}


def describe(path):
    """How a name can be called, or ``None`` if it is only read."""
    target = resolve_name(f"conversation_kit.{path}")
    if not (inspect.isfunction(target) or inspect.ismethod(target) or _has_init(target)):
        return None
    parameters = inspect.signature(target).parameters.values()
    if path in DOCUMENTED_FIELDS:
        parameters = [p for p in parameters if p.name in DOCUMENTED_FIELDS[path]]
    return {
        "async": inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target),
        "parameters": [_describe_parameter(parameter) for parameter in parameters],
    }


def flags_of(command):
    parser = load_command_class("conversation_kit", command).create_parser("manage.py", command)
    return sorted({word.strip("[]|") for word in parser.format_usage().split() if "--" in word})


def _has_init(target):
    return (
        inspect.isclass(target)
        and inspect.isfunction(target.__init__)
        and not target.__init__.__module__.startswith("django.")
    )


def _describe_parameter(parameter):
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    return {"name": parameter.name, "kind": parameter.kind.name, "default": default}
