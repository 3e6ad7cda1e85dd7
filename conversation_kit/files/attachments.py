"""Uploads in a conversation: a small reference in the record, and bytes only for the model."""

import uuid
from collections.abc import Sequence

from django.db.models import Q, QuerySet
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
    found = _locked(ids, thread_id, identity)
    Attachment.objects.filter(pk__in=found).update(thread=thread_id, waits_with="")
    return [reference(found[key]) for key in dict.fromkeys(ids)]


def hold(ids: Sequence[uuid.UUID], thread_id: str, identity: Identity, run_id: str) -> None:
    """Keep uploads for a prompt that waits. They are not sent until it is."""
    if ids:
        unsent = Attachment.objects.filter(pk__in=_locked(ids, thread_id, identity), thread=None)
        unsent.update(thread=thread_id, waits_with=run_id)


def release(thread_id: str, run_id: str) -> None:
    """Make the uploads of a withdrawn prompt unsent again."""
    held = Attachment.objects.filter(thread=thread_id, waits_with=run_id)
    held.update(thread=None, waits_with="")


def usable(thread_id: str, identity: Identity) -> QuerySet[Attachment]:
    uploads = policy.own_attachments(identity).filter(is_download=False)
    return uploads.filter(Q(thread=None) | Q(thread=thread_id))


def _locked(
    ids: Sequence[uuid.UUID], thread_id: str, identity: Identity
) -> dict[uuid.UUID, Attachment]:
    found = usable(thread_id, identity).select_for_update().in_bulk(ids)
    if len(found) < len(set(ids)):
        raise Refused("invalid", gettext("An attachment was not found. Attach it again."))
    return found


def reference(attachment: Attachment) -> TextContent:
    """Text and not a URL, so that code without the kit can still continue the thread."""
    about = {
        "attachment": str(attachment.pk),
        "name": attachment.name,
        "media_type": attachment.media_type,
    }
    return TextContent(f"[Attached file: {attachment.name}]", metadata={history.MARKS: about})
