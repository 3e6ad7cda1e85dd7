"""Refusing a client's JSON by how much it holds, before any time goes into validating it.

Validation costs a hundred times more for each wrong item than parsing does, so a limit on bytes
is not enough.
"""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext

from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused

MAX_DEPTH = 64
#: With the default limit on bytes, a request holds 131,072 values and 32,768 messages.
BYTES_PER_VALUE, BYTES_PER_MESSAGE = 8, 32
#: In one message, or in any other list of the request's own.
MAX_ITEMS = 1000

CHATS = ("messages", "history")
#: Where a message has items that are validated one by one, in any of the three formats.
MESSAGE_ITEMS = frozenset({"parts", "content", "toolCalls", "tool_calls", "usage", "details"})


def check(data: Mapping[str, Any]) -> None:
    for name, value in data.items():
        if isinstance(value, list) and name not in {*CHATS, "state"}:  # A state may be anything.
            _at_most(MAX_ITEMS, len(value), name[:40])
    for name in CHATS:
        _at_most(conf.MAX_REQUEST_BYTES // BYTES_PER_MESSAGE, _length(data.get(name)), name)
    _check_values(data)
    for name in CHATS:
        if isinstance(messages := data.get(name), list):
            for index, message in enumerate(messages):
                _at_most(MAX_ITEMS, _items_in(message), f"{name}.{index}")


def too_deep() -> Refused:
    return Refused("invalid", f"The JSON is nested more than {MAX_DEPTH} levels deep.")


def _check_values(data: Mapping[str, Any]) -> None:
    """Count a level at a time, so that no item is visited before it has been counted."""
    level: list[Any] = [data]
    count, most = 0, conf.MAX_REQUEST_BYTES // BYTES_PER_VALUE
    for _ in range(MAX_DEPTH):
        if (count := count + sum(map(len, level))) > most:
            message = gettext("The request holds more than %(limit)s values.")
            raise Refused("too_large", message % {"limit": f"{most:,}"})
        level = [
            value
            for holder in level
            for value in (holder.values() if type(holder) is dict else holder)
            if value and type(value) in (dict, list)
        ]
        if not level:
            return
    raise too_deep()


def _items_in(value: object) -> int:
    if isinstance(value, list):
        return sum(_items_in(item) for item in value if item and isinstance(item, dict))
    # A tool's result may be anything, so none of its items can be wrong.
    if not isinstance(value, dict) or value.get("part_kind") == "tool-return":
        return 0
    return sum(_length(value[key]) + _items_in(value[key]) for key in value.keys() & MESSAGE_ITEMS)


def _length(value: object) -> int:
    return len(value) if isinstance(value, list | dict) else 0


def _at_most(most: int, count: int, place: str) -> None:
    if count > most:
        message = gettext("The request has more than %(limit)s items at %(place)s.")
        raise Refused("too_large", message % {"limit": f"{most:,}", "place": place})
