"""What people are shown of a message, where the site's code withheld or changed some of it.

The message keeps what the model wrote, for the model and for staff. Its ``shown`` mark lists what
everyone else gets, in order: the place of one of its own parts, or a part that stands in for one.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)

from . import serialization
from .marking import marked, marks

Part = ModelRequestPart | ModelResponsePart
M = TypeVar("M", bound=ModelMessage)

SHOWN = "shown"


def joined(parts: Sequence[Part]) -> dict[int, Part]:
    """Return parts by their places, with texts in a row as one."""
    placed = dict(enumerate(parts))
    ends = (n for n in placed if not (_is_text(placed[n]) and _is_text(placed.get(n + 1))))
    return dict(whole_text(placed, n) if _is_text(placed[n]) else (n, placed[n]) for n in ends)


def whole_text(parts: Mapping[int, object], last: int) -> tuple[int, TextPart]:
    """Join the text that ends at a part, and say where it begins. Providers cut at citations."""
    pieces: list[TextPart] = []
    while isinstance(piece := parts.get(last - len(pieces)), TextPart):
        pieces.insert(0, piece)
    text = "".join(piece.content for piece in pieces)
    citations = [citation for piece in pieces for citation in piece.citations or ()]
    return last - len(pieces) + 1, TextPart(text, citations=citations)


def showing(message: M, items: Sequence[int | Part]) -> M:
    return marked(message, **{SHOWN: [_dumped(item, message) for item in items]})


def split(message: ModelMessage) -> tuple[dict[int, Part], dict[int, Part]]:
    """Return the parts that are withheld and those that are shown, by places that only rise."""
    own = joined(message.parts)
    if not isinstance(items := marks(message).get(SHOWN), list):
        return {}, own
    shown = dict(enumerate(_loaded(items, own, message), len(message.parts)))
    return {place: part for place, part in own.items() if place not in items}, shown


def without_withheld_words(message: M) -> M:
    """Empty the texts that nobody is shown. The parts stay, since providers count on them."""
    items = marks(message).get(SHOWN)
    if not (isinstance(message, ModelResponse) and isinstance(items, list)):
        return message
    parts, first = [], 0
    for place, part in enumerate(message.parts):
        if not (place and _is_text(part) and _is_text(message.parts[place - 1])):
            first = place
        parts.append(part if first in items else _emptied(part))
    return replace(message, parts=parts)


def _emptied(part: ModelResponsePart) -> ModelResponsePart:
    match part:
        case TextPart():
            return replace(part, content="", citations=None)
        case ThinkingPart(signature=None):  # Signed, it has to come back whole with its calls.
            return replace(part, content="", provider_details=None)
        case ToolCallPart(tool_kind="output"):
            return replace(part, args="{}")
    return part


def _is_text(part: object) -> bool:
    return isinstance(part, TextPart)


def _dumped(item: int | Part, message: ModelMessage) -> Any:
    if isinstance(item, int):
        return item
    text = serialization.dump([type(message)([item])])  # type: ignore[list-item]
    return json.loads(text)[0]["parts"][0]


def _loaded(items: Sequence[Any], own: Mapping[int, Part], message: ModelMessage) -> Iterator[Part]:
    for item in items:
        with suppress(KeyError, ValueError):  # Somebody has edited the message.
            if isinstance(item, int):
                yield own[item]
            else:
                yield from serialization.load([{"kind": message.kind, "parts": [item]}])[0].parts
