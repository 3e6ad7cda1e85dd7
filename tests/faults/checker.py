"""Compares what clients were told with what is stored. It knows nothing of time."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError

from .screen import lines_of, messages_in

MAX_ATTEMPTS = 3
#: Ends the label of a call of an ``@atomic`` tool.
ATOMIC = "-atomic"
#: What cuts a run short for the moment: an injected fault, or the scripted model's 503.
CUTS = {"interrupted": "a fault", "model_unavailable": "the provider"}


class Finished(NamedTuple):
    run_id: str
    attempt_id: str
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
    #: The run ids that got ``RUN_STARTED``, ``queued`` or ``duplicate``, or were submitted.
    accepted: set = field(default_factory=set)
    #: The run ids that asked for retries, were stopped or withdrawn, were submitted in a
    #: transaction that failed, and whose provider fails every attempt.
    retried: set = field(default_factory=set)
    stopped: set = field(default_factory=set)
    rolled_back: set = field(default_factory=set)
    hopeless: set = field(default_factory=set)
    #: Lists of run ids, each accepted before the next was sent.
    queues: list = field(default_factory=list)
    #: The texts that were posted, in order, and the run ids that were sent during a handover.
    posts: list = field(default_factory=list)
    to_a_person: set = field(default_factory=set)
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
        if any(stored[name] for name in ["exists", "runs", "waiting", "conversation", "archived"]):
            yield "back from deletion", told.thread_id
        return
    if any(run["live"] for run in stored["runs"]):
        yield "stuck", "a run is still live"
    if stored["waiting"]:
        yield "stuck", "a prompt still waits"
    try:
        current = messages_in(stored["conversation"])
        kept, everything = _messages(stored, "abandoned"), _messages(stored)
    except ValidationError as error:
        yield "unreadable", str(error)
        return
    yield from _check_prompts(told, stored, lines_of(_once(kept)), lines_of(everything))
    yield from _check_order(told, stored, lines_of(current))
    yield from _check_answers(told, stored, current, kept)
    yield from _check_people(told, lines_of(current), lines_of(everything))
    yield from _check_calls(stored, _once(everything))
    yield from _check_atomic_calls(stored, _once(everything))
    yield from _check_attempts(told, stored, kept)
    for screen in told.screens:
        if screen != lines_of(current):
            yield "screen differs", f"{screen} is shown for {lines_of(current)}"


def cut_runs(told, stored):
    """Yield what cut each request that asked for retries, and how the request ended."""
    for run_id, attempts in _requests(stored).items():
        if run_id in told.retried - told.stopped - told.hopeless - told.to_a_person:
            for cause in {CUTS.get(run["error_code"]) for run in attempts} - {None}:
                yield cause, _ending(attempts, _messages(stored))


def _requests(stored):
    """The attempts at each request, in the order that they began."""
    requests = {}
    for run in stored["runs"]:
        requests.setdefault(run["request_id"] or run["client_id"], []).append(run)
    return requests


def _messages(stored, left_out=""):
    texts = [stored["conversation"], *(text for why, text in stored["archived"] if why != left_out)]
    return [message for text in texts for message in _labelled(messages_in(text))]


def _labelled(messages):
    """Give each call and its result the call's label as their id, since models reuse theirs."""
    labels = {}
    for part in (part for message in messages for part in message.parts):
        if part.part_kind == "tool-call":
            labels[part.tool_call_id] = _label_in(part.args)
        if part.part_kind in {"tool-call", "tool-return"}:
            part.tool_call_id = labels.get(part.tool_call_id, part.tool_call_id)
    return messages


def _label_in(arguments):
    return json.loads(arguments or "{}").get("label")


def _once(messages):
    """An edit carries an approved call into its new turn, and the archived turn has it too."""
    found = []
    for message in reversed(messages):
        is_carried = (message.metadata or {}).get("conversation_kit", {}).get("carried")
        if not (is_carried and any(message.parts == other.parts for other in found)):
            found.append(message)
    return found[::-1]


def _ending(attempts, messages):
    if attempts[-1]["status"] in {"finished", "paused"}:
        return "whole"
    parts = (part for m in messages if m.run_id == attempts[-1]["key"] for part in m.parts)
    results = (p for p in parts if p.part_kind == "tool-return" and p.tool_name != "look_up")
    if any("may or may not" in result.content for result in results):
        return "unknown outcome"
    return "out of attempts" if len(attempts) >= MAX_ATTEMPTS else "not resumed"


def _check_attempts(told, stored, kept):
    for cause, ending in cut_runs(told, stored):
        if ending == "not resumed":
            runs = [(run["attempt"], run["status"], run["error_code"]) for run in stored["runs"]]
            yield ending, f"a run that {cause} cut short, among {runs}"
    for run_id, attempts in _requests(stored).items():
        if len(attempts) > (MAX_ATTEMPTS if run_id in told.retried else 1):
            yield "too many attempts", run_id
        if run_id in told.rolled_back:
            yield "ran though rolled back", run_id
        is_whole = attempts[-1]["status"] == "finished" and _is_for_the_model(told, run_id)
        if is_whole and ("assistant", told.answers[run_id]) not in lines_of(kept):
            yield "answer lost", run_id


def _check_order(told, stored, lines):
    for queue in told.queues:
        prompts = [("user", told.prompts[run_id]) for run_id in queue]
        for sent, found in [(queue, list(_requests(stored))), (prompts, lines)]:
            places = [found.index(item) for item in sent if item in found]
            if places != sorted(places):
                yield "out of order", ", ".join(queue)


def _check_people(told, lines, with_abandoned):
    if (posts := [text for _, text in lines if text.startswith("Post ")]) != told.posts:
        yield "posts differ", f"{posts} are stored for {told.posts}"
    for run_id in told.to_a_person:
        if any(text.startswith(f"{run_id}:") for _, text in with_abandoned):
            yield "answered during a handover", run_id


def _is_for_the_model(told, run_id):
    return run_id in told.answers and run_id not in told.to_a_person


def _check_once(told, stored):
    for label, count in Counter(stored["tool_runs"]).items():
        if count > 1:
            yield "tool ran twice", label
    for label, run_ids in told.approvals.items():
        if len(told.accepted.intersection(run_ids)) > 1:
            yield "approved twice", label


def _check_prompts(told, stored, lines, with_abandoned):
    withdrawn = told.stopped - _requests(stored).keys()
    for run_id, prompt in told.prompts.items():
        if run_id in told.accepted - withdrawn and ("user", prompt) not in with_abandoned:
            yield "prompt lost", run_id
        answers = [text for role, text in lines if text.startswith(f"{run_id}:")]
        if lines.count(("user", prompt)) > 1 or len(answers) > 1:
            yield "turn doubled", run_id
        if not all(map(told.answers[run_id].startswith, answers)):
            yield "answer garbled", run_id


def _check_answers(told, stored, current, kept):
    runs = {run["client_id"]: run for run in stored["runs"]}
    for run_id, attempt_id, outcome, shown in told.finished:
        key = runs.get(attempt_id, {}).get("key")
        lines = lines_of(message for message in kept if message.run_id == key)
        if runs.get(attempt_id, {}).get("replaces"):
            # What an edit keeps ahead of its question is shown with the earlier turns.
            lines = lines[next((n for n, (role, _) in enumerate(lines) if role == "user"), 0) :]
        # A tab that hears of a run late, after an edit has replaced it, is shown less of it.
        replaced = all(message.run_id != key for message in current)
        # A stop that another process had to settle keeps the last checkpoint, and tabs redraw.
        if outcome == "cancelled":
            continue
        if _is_for_the_model(told, run_id) and ("assistant", told.answers[run_id]) not in lines:
            yield "answer lost", run_id
        elif shown != lines and not (replaced and _is_start_of(shown, lines)):
            yield "stream differs", f"{shown} was streamed for {lines}"


def _check_calls(stored, everything):
    parts = [part for message in everything for part in message.parts]
    approved = {
        _label_in(a["arguments"]) for a in stored["approvals"] if a["decision"] == "approved"
    }
    results = [part for part in parts if part.part_kind == "tool-return"]
    calls = {part.tool_call_id: part for part in parts if part.part_kind == "tool-call"}
    for label in stored["tool_runs"]:
        if (call := calls.get(label)) is None:
            yield "call not recorded", label
            continue
        outcomes = [
            result.outcome for result in results if result.tool_call_id == call.tool_call_id
        ]
        if outcomes not in (["success"], ["interrupted"]):
            yield "call misrecorded", f"{label} ran and has the results {outcomes}"
        if call.tool_name in {"refund", "pay"} and call.tool_call_id not in approved:
            yield "ran unapproved", label


def _check_atomic_calls(stored, everything):
    """Each that is recorded as done has one effect, no other has any, and none is in doubt."""
    parts = (part for message in everything for part in message.parts)
    results = [p for p in parts if p.part_kind == "tool-return" and p.tool_name in {"book", "pay"}]
    done = Counter(result.tool_call_id for result in results if result.outcome == "success")
    effects = Counter(label for label in stored["tool_runs"] if label.endswith(ATOMIC))
    for label in done | effects:
        if (done[label], effects[label]) != (1, 1):
            yield "not exactly once", f"{label}: {done[label]} recorded, {effects[label]} effects"
    for result in results:
        if result.outcome == "interrupted":
            yield "atomic outcome unknown", result.tool_call_id


def _is_start_of(shown, lines):
    pairs = zip(shown, lines, strict=False)
    return len(shown) <= len(lines) and all(whole[1].startswith(part[1]) for part, whole in pairs)
