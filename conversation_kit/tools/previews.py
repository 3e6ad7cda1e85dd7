"""The card that stands for the arguments of a call that waits."""

import json
import logging

from conversation_kit.assistants import PendingCall, call_hook, get_assistant
from conversation_kit.history import MARKS, activities
from conversation_kit.models import Approval
from conversation_kit.rendering import cards
from conversation_kit.requests import RunRequest
from conversation_kit.ui import Card
from conversation_kit.ui.metadata import as_stored

logger = logging.getLogger("conversation_kit")


async def add(request: RunRequest, approval: Approval) -> None:
    """Note the site's card on an unsaved approval. Without one, people see the arguments."""
    call = PendingCall(
        name=approval.tool_name,
        arguments=json.loads(approval.arguments),
        thread_id=request.thread_id,
        owner=request.user,
    )
    try:
        if (card := await call_hook(get_assistant(request.agent).get_preview, call)) is None:
            return
        if not isinstance(card, Card):
            raise TypeError(f"get_preview returns a Card or None, not {type(card).__name__}.")
    except Exception:
        logger.exception("Could not preview a call of %s on thread %s", call.name, call.thread_id)
        return
    metadata = json.loads(approval.metadata)
    metadata.setdefault(MARKS, {})["preview"] = await as_stored(card, request.thread_id)
    approval.metadata = json.dumps(metadata)


def render(approval: Approval) -> str:
    stored = json.loads(approval.metadata).get(MARKS, {}).get("preview", [])
    found = (item for item in activities.load(stored) if isinstance(item, activities.StoredCard))
    return next(map(cards.render, found), "")
