"""Uploads in a conversation: a small reference in the record, and bytes only for the model."""

import uuid
from collections.abc import Sequence

from django.db.models import Q
from django.utils.translation import gettext
from pydantic_ai.messages import TextContent, UserContent

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import Attachment


def attach(ids: Sequence[uuid.UUID], thread_id: str, identity: Identity) -> list[UserContent]:
    """Tie the sender's own uploads to a thread, and return references to them."""
    if not ids:
        return []
    uploads = policy.own_attachments(identity).filter(is_download=False)
    usable = uploads.filter(Q(thread=None) | Q(thread=thread_id))
    found = usable.select_for_update().in_bulk(ids)
    if len(found) < len(set(ids)):
        raise Refused("invalid", gettext("An attachment was not found. Attach it again."))
    Attachment.objects.filter(pk__in=found).update(thread=thread_id)
    return [reference(found[key]) for key in dict.fromkeys(ids)]


def reference(attachment: Attachment) -> TextContent:
    """Text and not a URL, so that code without the kit can still continue the thread."""
    about = {
        "attachment": str(attachment.pk),
        "name": attachment.name,
        "media_type": attachment.media_type,
    }
    return TextContent(f"[Attached file: {attachment.name}]", metadata={history.MARKS: about})
