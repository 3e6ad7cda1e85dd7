"""Cards, sources, downloads, changes and progress as AG-UI's activity messages."""

from contextlib import suppress
from typing import Any

from django.urls import NoReverseMatch, reverse

from conversation_kit.broadcast.events import ProgressChanged
from conversation_kit.history.activities import (
    Activity,
    StoredCard,
    StoredChange,
    StoredDownload,
    StoredSource,
)
from conversation_kit.history.transcript import Entry
from conversation_kit.rendering import cards

Frame = dict[str, Any]


def messages(entry: Entry) -> list[Frame]:
    return [{"id": key, "role": "activity", **body} for key, body in _bodies(entry).items()]


def added(entry: Entry) -> list[Frame]:
    return [_snapshot(key, body) for key, body in _bodies(entry).items()]


def progress(event: ProgressChanged) -> list[Frame]:
    return [
        _snapshot(f"{event.run_key}-progress-{call}", _body("progress", call, {"text": text}))
        for call, text in event.texts.items()
    ]


def download_url(download: StoredDownload) -> str:
    with suppress(NoReverseMatch):  # It was not saved, or the site lacks the kit's URLs.
        return reverse("conversation_kit:attachment", args=[download.attachment_id])
    return ""


def _bodies(entry: Entry) -> dict[str, Frame]:
    return {
        key: _body(activity.kind, entry.tool_call_id, content_of(activity))
        for key, activity in entry.activities_by_id.items()
    }


def _body(kind: str, tool_call_id: str, content: Frame) -> Frame:
    call = {"toolCallId": tool_call_id} if tool_call_id else {}
    return {"activityType": f"conversation_kit.{kind}", "content": call | content}


def content_of(activity: Activity) -> Frame:
    match activity:
        case StoredCard():
            return cards.for_clients(activity)
        case StoredSource():
            return {"title": activity.title, "url": activity.url, "excerpt": activity.excerpt}
        case StoredDownload():
            about = {"name": activity.name, "mediaType": activity.media_type, "size": activity.size}
            return about | {"url": download_url(activity)}
        case StoredChange():
            return {"model": activity.model, "pk": activity.pk, "key": activity.key}


def _snapshot(message_id: str, body: Frame) -> Frame:
    return {"type": "ACTIVITY_SNAPSHOT", "messageId": message_id, **body}
