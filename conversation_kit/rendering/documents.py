"""One thread as a file for people to keep: Markdown, or plain JSON."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from django.http import HttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from pydantic_core import to_json

from conversation_kit.history.activities import Activity, StoredCard, StoredDownload, StoredSource
from conversation_kit.history.transcript import Entry, File
from conversation_kit.models import Thread
from conversation_kit.text.cleaning import database_safe

from . import cards
from .masking import without_private_marks

MEDIA_TYPES = {"json": "application/json", "md": "text/markdown", "txt": "text/plain"}
#: Indenting takes many times a text's memory, and nobody reads more than this.
MAX_INDENTED_CHARS = 500_000

SPEAKERS = {
    "user": _("User"),
    "assistant": _("Assistant"),
    "reasoning": _("Reasoning"),
    "call": _("Tool call"),
    "result": _("Tool result"),
    "system": _("System"),
}
REMARKS = {
    "stopped": _("stopped"),
    "failed": _("failed"),
    "interrupted": _("interrupted"),
    "denied": _("denied"),
    "retried": _("failed, and the model was asked to retry"),
    "rejected": _("rejected by the agent"),
    "rewritten": _("rewritten by the agent"),
    "skipped": _("skipped"),
    "truncated": _("cut off at the model's limit of length"),
    "withdrawn": _("withdrawn"),
    "later": _("its result follows later"),
}

# Markdown with which a viewer might fetch or run something: images, HTML, links not to the web.
ACTIVE_MARKDOWN = re.compile(r"!\[|<[A-Za-z/!?]|\](?:\(|:)(?!\s*https?://)")


def as_download(content: str | bytes, thread_id: str, extension: str) -> HttpResponse:
    name = re.sub(r"[^\w-]", "_", thread_id, flags=re.ASCII)
    headers = {
        "Content-Type": f"{MEDIA_TYPES[extension]}; charset=utf-8",
        "Content-Disposition": content_disposition_header(True, f"thread-{name}.{extension}"),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-store",
    }
    return HttpResponse(content, headers=headers)


def readable(entry: Entry) -> str:
    """Return an entry's text, with a tool's JSON indented and unescaped."""
    if entry.kind in {"call", "result"} and entry.text.startswith(("{", "[")):
        return indented(entry.text)
    if entry.kind in {"assistant", "reasoning"}:
        return without_private_marks(database_safe(entry.text))
    return database_safe(entry.text)


def indented(text: str) -> str:
    if len(text) > MAX_INDENTED_CHARS:
        return database_safe(text)
    try:
        return database_safe(json.dumps(json.loads(text), indent=2, ensure_ascii=False))
    except (ValueError, RecursionError):
        return database_safe(text)


def speaker(entry: Entry) -> str:
    if entry.author is None:
        return str(SPEAKERS[entry.kind])
    return (
        gettext("%(name)s (staff)") % {"name": entry.author}
        if entry.author
        else gettext("The site")
    )


def remarks(entry: Entry) -> list[str]:
    """Return what a reader must know so as not to take an entry at face value."""
    found = [gettext("supplied by the client")] if entry.client_supplied else []
    found += [gettext("not shown to the user")] if entry.withheld else []
    cut_short = dict.fromkeys(["withdrawn" if entry.withdrawn else entry.outcome, entry.ending])
    return found + [str(REMARKS.get(key, key)) for key in cut_short if key not in {"", "success"}]


def as_markdown(thread: Thread, entries: Sequence[Entry]) -> str:
    blocks = [f"# {_inline(thread.title or thread.pk)}"]
    for entry in entries:
        heading = [_inline(speaker(entry)), _inline(entry.tool_name)]
        heading += [f"({_inline(remark)})" for remark in remarks(entry)]
        blocks.append("## " + " ".join(filter(None, heading)))
        if text := readable(entry):
            is_prose = entry.kind in {"assistant", "reasoning"} and not ACTIVE_MARKDOWN.search(text)
            blocks.append(_quoted(text) if is_prose else _fenced(text))
        blocks += filter(None, map(_activity_line, entry.activities))
        for file in entry.files:
            label = f"{file.name} {file.url}".strip() or file.media_type
            blocks.append(f"{gettext('File')}: {_inline(label)}")
    return "\n\n".join(blocks) + "\n"


def as_json(thread: Thread, entries: Sequence[Entry]) -> bytes:
    document = {
        "id": thread.pk,
        "title": thread.title,
        "created_at": thread.created_at,
        "updated_at": thread.updated_at,
        "entries": [_entry(entry) for entry in entries],
    }
    return to_json(document, indent=2)


def _entry(entry: Entry) -> dict[str, Any]:
    optional = {
        "tool_name": entry.tool_name,
        "tool_call_id": entry.tool_call_id,
        "outcome": entry.outcome,
        "ending": entry.ending,
        "client_supplied": entry.client_supplied,
        "files": [_file(file) for file in entry.files],
        "activities": [_activity(activity) for activity in entry.activities],
    }
    always = {"id": entry.id, "kind": entry.kind, "timestamp": entry.timestamp, "text": entry.text}
    always |= {} if entry.author is None else {"author": entry.author}
    return always | {key: value for key, value in optional.items() if value}


def _activity(activity: Activity) -> dict[str, Any]:
    if not isinstance(activity, StoredCard):
        return asdict(activity)
    return {"kind": "card"} | cards.for_clients(activity) | {"html": cards.render(activity)}


def _activity_line(activity: Activity) -> str:
    match activity:
        case StoredSource(title=title, url=url, excerpt=excerpt):
            quoted = excerpt and f"“{excerpt}”"
            return f"{gettext('Source')}: {_inline(f'{title} {url} {quoted}')}"
        case StoredDownload(name=name):
            return f"{gettext('File')}: {_inline(name)}"
    return ""  # A card is HTML, and its tool's result is there.


def _file(file: File) -> dict[str, str]:
    fields = {
        "media_type": file.media_type,
        "name": file.name,
        "attachment_id": file.attachment_id,
        "url": file.url,
        "data": base64.b64encode(file.data).decode(),
    }
    return {key: value for key, value in fields.items() if value}


def _inline(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#&!~|$]", r"\\\g<0>", " ".join(database_safe(text).split()))


def _quoted(text: str) -> str:
    """Keep an answer's Markdown, in a quote that its headings and open fences cannot leave."""
    return "\n".join(f"> {line}".rstrip() for line in re.split(r"\r\n?|\n", text))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}\n{text}\n{fence}"
