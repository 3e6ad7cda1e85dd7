"""Reading the files that people import: an export, or Pydantic AI's own message JSON."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from django.template.defaultfilters import filesizeformat
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from conversation_kit import history
from conversation_kit.conf import conf
from conversation_kit.history import ParsedHistory
from conversation_kit.text import json_arrays

from .schema import STAMP, ThreadRecord


class BadRecord(Exception):
    """Says why something cannot be imported, without quoting its words."""


Item = ThreadRecord | ParsedHistory | BadRecord


def read(path: Path) -> Iterator[tuple[int, Item]]:
    """Yield each thread in a file, or what is wrong with it, with its line number."""
    try:
        # Only "\n" ends a line: JSON may hold other separators unescaped.
        with path.open(encoding="utf-8-sig", newline="\n") as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            number, first = next(lines, (1, ""))
            if first.lstrip().startswith("["):
                if path.stat().st_size > conf.MAX_THREAD_BYTES:
                    limit = filesizeformat(conf.MAX_THREAD_BYTES)
                    yield number, BadRecord(f"The file is larger than a thread may be, {limit}")
                else:
                    yield _messages("\n" * (number - 1) + first + file.read())
            elif not first:
                return  # The export of no threads.
            elif first.strip() == "{":
                yield number, BadRecord("An export has each thread on one line; this is indented")
            elif not first.lstrip().startswith("{"):
                yield number, BadRecord("This is neither an export nor a JSON list of messages")
            else:
                for number, line in chain([(number, first)], lines):  # noqa: B020
                    yield number, _thread(line)
    except UnicodeDecodeError:
        yield 1, BadRecord("The file is not UTF-8. Save it as that")


def _thread(line: str) -> Item:
    try:
        record = ThreadRecord.model_validate_json(line)
    except ValidationError as error:
        places = {fault["loc"] for fault in error.errors()}
        if ("format",) in places:
            return BadRecord("This is not a thread from export_threads")
        if ("version",) in places:
            return BadRecord(f"This release reads the format up to version {STAMP['version']}")
        return BadRecord(history.describe(error).replace("line 1 column", "column"))
    if not record.unreadable and (problem := ParsedHistory.parse(record.conversation).problem):
        return BadRecord(f"The conversation cannot be read: {problem}")
    return record


def _messages(text: str) -> tuple[int, Item]:
    try:
        data = from_json(text)
    except ValueError as error:
        line = re.search(r"line (\d+)", str(error))
        return int(line[1]) if line else 1, BadRecord(f"Invalid JSON: {error}")
    if not data:
        return 1, BadRecord("The list holds no messages")
    record = ParsedHistory.parse(to_json(data).decode())  # Compact, however the file was laid out.
    if not record.problem:
        return 1, record
    faulty = (
        a for a, b in json_arrays.spans(text) if ParsedHistory.parse(f"[{text[a:b]}]").problem
    )
    fault = BadRecord(f"Not a Pydantic AI message: {record.problem}")
    return text.count("\n", 0, next(faulty, 0)) + 1, fault
