"""What was decided on a thread's calls and by whom, as its owner is told."""

from django.utils.translation import gettext

from conversation_kit.assistants import Assistant, call_hook_blocking, get_assistant
from conversation_kit.concurrency.workers import in_database_thread, in_site_thread
from conversation_kit.conf import conf
from conversation_kit.models import Approval
from conversation_kit.transports.ag_ui.encoder import Frame

#: The newest so many, which fit in a frame.
MAX_DECISIONS = 200
MAX_CHARS = 200


async def frames_for(thread_id: str) -> list[Frame]:
    if not (decided := await in_database_thread(_decided, thread_id)):
        return []
    return [{"type": "decisions", "decisions": await in_site_thread(_described, decided)}]


def _decided(thread_id: str) -> list[Approval]:
    asked = Approval.objects.filter(thread=thread_id, kind=Approval.Kind.APPROVAL)
    decided = asked.exclude(decision=Approval.Decision.OPEN).order_by("-pk")
    columns = ["key", "tool_call_id", "tool_name", "decision", "decided_by", "owner_may_approve"]
    columns += ["run__key", "run__agent", "run__owner"]
    return list(decided.select_related("decided_by", "run").only(*columns)[:MAX_DECISIONS])


def _described(decided: list[Approval]) -> list[Frame]:
    return [
        {
            "id": str(call.key),
            "run": str(call.run.key),
            "toolCallId": call.tool_call_id[:MAX_CHARS],
            "toolName": call.tool_name[:MAX_CHARS],
            "decision": call.decision,
            "label": _label(call),
            "text": "" if _is_withdrawn(call) else _in_words(call)[:MAX_CHARS],
        }
        for call in decided
    ]


def _is_withdrawn(call: Approval) -> bool:
    is_by_owner = call.decided_by_id == call.run.owner_id
    return call.decision == Approval.Decision.DENIED and is_by_owner and not call.owner_may_approve


def _label(call: Approval) -> str:
    return gettext("Withdrawn") if _is_withdrawn(call) else call.get_decision_display().capitalize()


def _in_words(call: Approval) -> str:
    is_approved, agent = call.decision == Approval.Decision.APPROVED, call.run.agent
    if call.decided_by_id == call.run.owner_id:
        return gettext("Approved by you") if is_approved else gettext("Denied by you")
    if call.decided_by is None:  # Their account was deleted.
        return ""
    assistant = get_assistant(agent) if agent in conf.AGENTS else Assistant()
    name = call_hook_blocking(assistant.get_display_name, call.decided_by)
    words = gettext("Approved by %(name)s") if is_approved else gettext("Denied by %(name)s")
    return words % {"name": name}
