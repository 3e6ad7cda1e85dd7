"""The plainer requests to try for one that a model refuses, from the least loss to the most."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pydantic_ai.messages import ModelMessage

from conversation_kit import history

from . import plainer, tokens
from .plainer import Plan

#: No model is taken to have a smaller window.
MIN_WINDOW = 400
#: How many windows are tried, each a quarter of the one before.
WINDOWS = 6


@dataclass(frozen=True, kw_only=True, slots=True)
class Refusal:
    """A request that failed before any output."""

    messages: Sequence[ModelMessage]
    plan: Plan
    #: Its size in tokens, or the model's window if that is smaller.
    size: int
    #: The prompts of earlier turns that failed too.
    suspects: frozenset[datetime]
    #: Whether it had a system message after its start.
    has_late_system: bool
    #: Whether the provider said that it is too long.
    overflowed: bool
    #: Whether older turns may go. One server error is too little reason for that.
    may_forget: bool
    #: Where the history had to be cut off in an earlier run.
    earlier_cut: datetime | None


def plainer_plans(refusal: Refusal) -> Iterator[Plan]:
    """Each remedy is tried by itself first, so that what is left out is what had to be."""
    refusal = _with_system_first(refusal)
    plan, files = refusal.plan, list(_with_fewer_files(refusal))
    yield plan
    refused = plan.refused | refusal.suspects
    both = files[-1].but(refused=refused)
    if not refusal.overflowed:
        yield from files
    yield plan.but(refused=refused)
    if not refusal.overflowed:
        yield both
    if refusal.may_forget:
        yield _for_window(plan, refusal.messages, refusal.size)
        for window in _windows(refusal.size):
            yield _for_window(both, refusal.messages, window)
        if refusal.earlier_cut:
            yield plan.but(since=refusal.earlier_cut)
        yield plan.but(since=_last_turn(refusal.messages))
        yield plainest(refusal)


def plainest(refusal: Refusal) -> Plan:
    """The current turn alone, with no files and no long texts."""
    *_, no_files = _with_fewer_files(_with_system_first(refusal))
    short = _for_window(no_files, refusal.messages, MIN_WINDOW)
    return short.but(since=_last_turn(refusal.messages), window=refusal.plan.window)


def _with_system_first(refusal: Refusal) -> Refusal:
    if refusal.overflowed or not refusal.has_late_system:
        return refusal
    return replace(refusal, plan=refusal.plan.but(system_first=True))


def _with_fewer_files(refusal: Refusal) -> Iterator[Plan]:
    """PDFs as text; then without the older files, the newest, and all."""
    plan, holders = refusal.plan, plainer.holders_in(refusal.messages)
    files = {part.timestamp: found for part in holders if (found := plainer.files_of(part))}
    pdfs = {time: "pdfs" for time in files if any(map(plainer.is_pdf, files[time]))}
    yield plan.but(files={**pdfs, **plan.files})
    times = [time for time in files if plan.files.get(time) != "all"]
    for chosen in [times[:-1], times[-1:], times]:
        yield plan.but(files={**plan.files, **dict.fromkeys(chosen, "all")})


def _windows(size: int) -> list[int]:
    return sorted({max(size // 4**n, min(size, MIN_WINDOW)) for n in range(WINDOWS)}, reverse=True)


def _for_window(plan: Plan, messages: Sequence[ModelMessage], window: int) -> Plan:
    """No one text may take more than a quarter. Whatever is still too much gets summarized."""
    limit = max(window, MIN_WINDOW) // 4 * tokens.BYTES_PER_TOKEN
    long: Mapping[datetime, int] = {
        part.timestamp: limit
        for part in plainer.holders_in(plan.applied_to(messages))
        if plainer.longest_in(part) > limit
    }
    return plan.but(window=window, lengths={**plan.lengths, **long})


def _last_turn(messages: Sequence[ModelMessage]) -> datetime | None:
    return next(filter(None, map(history.turn_time, reversed(messages))), None)
