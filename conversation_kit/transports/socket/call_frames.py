"""The calls that a page's own tools are to answer. Each names the request that led to it."""

from collections.abc import Sequence

from conversation_kit.broadcast.events import OpenCall
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.models import Approval
from conversation_kit.models.runs import open_client_calls
from conversation_kit.text.cleaning import clip
from conversation_kit.transports.ag_ui.encoder import TEXT_BYTES, Frame


async def call_frames(calls: Sequence[OpenCall], thread_id: str) -> list[Frame]:
    keys = [call.key for call in calls if call.kind == Approval.Kind.CLIENT]
    return await in_database_thread(_still_open, keys, thread_id) if keys else []


def _still_open(keys: Sequence[str], thread_id: str) -> list[Frame]:
    calls = open_client_calls().filter(thread=thread_id, key__in=keys).select_related("run")
    return [
        {
            "type": "call",
            "key": str(call.key),
            "runId": call.run.request_id or call.run.client_id,
            "toolCallId": call.tool_call_id,
            "name": call.tool_name,
            "arguments": clip(call.arguments, TEXT_BYTES),
        }
        for call in calls.order_by("pk")
    ]
