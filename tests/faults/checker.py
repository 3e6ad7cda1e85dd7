"""Compares what clients were told with what is stored. It knows nothing of time."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError

from .screen import lines_of, messages_in


class Finished(NamedTuple):
    run_id: str
    outcome: str
    #: What one tab had been shown of the run when it got ``RUN_FINISHED``.
    lines: list


@dataclass
class Told:
    """One thread as its clients know it."""

    thread_id: str
    #: By run id: each prompt that was sent, and the words that its answer begins with.
    prompts: dict = field(default_factory=dict)
    answers: dict = field(default_factory=dict)
    #: The run ids that got ``RUN_STARTED`` or ``duplicate``.
    accepted: set = field(default_factory=set)
    finished: list = field(default_factory=list)
    #: By a tool call's label, the run ids under which it was approved.
    approvals: dict = field(default_factory=dict)
    #: What each tab showed after the last answer.
    screens: list = field(default_factory=list)
    deleted: bool = False
    #: What the clients noticed themselves.
    problems: list = field(default_factory=list)
    frames: list = field(default_factory=list)


def check(told, stored):
    """Yield a kind and a detail for each broken promise. ``stored`` is from ``site.urls``."""
    yield from told.problems
    yield from _check_once(told, stored)
    if told.deleted:
        if stored["exists"] or stored["runs"] or stored["conversation"] or stored["archived"]:
            yield "back from deletion", told.thread_id
        return
    if any(run["live"] for run in stored["runs"]):
        yield "stuck", "a run is still live"
    try:
        current = messages_in(stored["conversation"])
        kept = current + [message for text in stored["archived"] for message in messages_in(text)]
    except ValidationError as error:
        yield "unreadable", str(error)
        return
    yield from _check_prompts(told, lines_of(kept))
    yield from _check_answers(told, stored, current, kept)
    yield from _check_calls(stored, kept)
    for screen in told.screens:
        if screen != lines_of(current):
            yield "screen differs", f"{screen} is shown for {lines_of(current)}"


def _check_once(told, stored):
    for label, count in Counter(stored["tool_runs"]).items():
        if count > 1:
            yield "tool ran twice", label
    for label, run_ids in told.approvals.items():
        if len(told.accepted.intersection(run_ids)) > 1:
            yield "approved twice", label


def _check_prompts(told, lines):
    for run_id, prompt in told.prompts.items():
        count = lines.count(("user", prompt))
        if count == 0 and run_id in told.accepted:
            yield "prompt lost", run_id
        answers = [text for role, text in lines if text.startswith(f"{run_id}:")]
        if count > 1 or len(answers) > 1:
            yield "turn doubled", run_id
        if not all(map(told.answers[run_id].startswith, answers)):
            yield "answer garbled", run_id


def _check_answers(told, stored, current, kept):
    runs = {run["client_id"]: run for run in stored["runs"]}
    for run_id, outcome, shown in told.finished:
        key = runs.get(run_id, {}).get("key")
        lines = lines_of(message for message in kept if message.run_id == key)
        # A tab that hears of a run late, after an edit has replaced it, is shown less of it.
        replaced = all(message.run_id != key for message in current)
        # A stop that another process had to settle keeps the last checkpoint, and tabs redraw.
        if outcome == "cancelled":
            continue
        if run_id in told.answers and ("assistant", told.answers[run_id]) not in lines:
            yield "answer lost", run_id
        elif shown != lines and not (replaced and _is_start_of(shown, lines)):
            yield "stream differs", f"{shown} was streamed for {lines}"


def _check_calls(stored, kept):
    parts = [part for message in kept for part in message.parts]
    calls = {p.args_as_dict().get("label"): p for p in parts if p.part_kind == "tool-call"}
    approved = {a["tool_call_id"] for a in stored["approvals"] if a["decision"] == "approved"}
    results = [part for part in parts if part.part_kind == "tool-return"]
    for label in stored["tool_runs"]:
        if (call := calls.get(label)) is None:
            yield "call not recorded", label
            continue
        outcomes = [
            result.outcome for result in results if result.tool_call_id == call.tool_call_id
        ]
        if outcomes not in (["success"], ["interrupted"]):
            yield "call misrecorded", f"{label} ran and has the results {outcomes}"
        if call.tool_name == "refund" and call.tool_call_id not in approved:
            yield "ran unapproved", label


def _is_start_of(shown, lines):
    pairs = zip(shown, lines, strict=False)
    return len(shown) <= len(lines) and all(whole[1].startswith(part[1]) for part, whole in pairs)
