"""Markdown as the parser's events, with the words put back that the parser leaves out."""

import re
from collections.abc import Iterator
from typing import Any

import pyromark

from .masking import FILLER, mask

parser = pyromark.Markdown(
    options=pyromark.Options.ENABLE_FOOTNOTES
    | pyromark.Options.ENABLE_TABLES
    | pyromark.Options.ENABLE_STRIKETHROUGH
    | pyromark.Options.ENABLE_TASKLISTS
)

LINK_DEFINITION = re.compile(
    rf"^ {{0,3}}(\[[^\[\]\\\n^]{{1,200}}\]){FILLER}: *<?((?:https?://|/)[^\s<>]*)", re.MULTILINE
)
NUMBERED_OR_TABLE = re.compile(r"\||\d[.)](?!\S)")
ITEM_NUMBER = re.compile(rb"[\s>]*(\d+)[.)]")

#: "Start" with a tag's name and details, "End", or a leaf such as "Text" with its value.
Event = tuple[str, Any]


def events(text: str) -> Iterator[Event]:
    """Parse text. All strings in the events are still masked."""
    source = mask(text)
    if FILLER in source:
        source = _link_definitions(source) + source
    if NUMBERED_OR_TABLE.search(source):  # Only these need offsets, which take time.
        return _completed_events(source)
    return map(named, parser.events(source))


def named(value: Any) -> Event:
    """Split an event or a tag, which is either ``"Name"`` or ``{"Name": details}``."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def _link_definitions(source: str) -> str:
    """Copy them for the parser to use up, since those in the text are shown."""
    return "".join(f"{label}: <{url}>\n\n" for label, url in LINK_DEFINITION.findall(source))


def _completed_events(source: str) -> Iterator[Event]:
    """Give each item the number that it was written with, and a row's last cell any extra ones."""
    data = source.encode()
    parsed = list(parser.events_with_range(source))
    for index, (event, span) in enumerate(parsed):
        if event == {"Start": "Item"} and (number := ITEM_NUMBER.match(data, span["start"])):
            yield "Start", {"Item": int(number[1])}
            continue
        if event == {"End": "TableCell"} and parsed[index + 1][0] == {"End": "TableRow"}:
            extra = data[span["end"] : parsed[index + 1][1]["end"]].decode()
            if extra := extra.rstrip("| \t\r\n"):
                yield "Text", f" {extra}"
        yield named(event)
