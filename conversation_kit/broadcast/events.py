"""What a run's log is made of. Each transport has an encoder from these to its own format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, get_args

from pydantic import TypeAdapter

from conversation_kit.history.transcript import Entry
from conversation_kit.models import Approval, Run
from conversation_kit.rendering import cards

#: The most that one event holds of a result or an output.
MAX_EVENT_SIZE = 400 * 1024


@dataclass(frozen=True, kw_only=True, slots=True)
class OpenCall:
    """A call that a thread waits on. The fields are those of ``Approval``."""

    key: str
    kind: str
    tool_call_id: str
    tool_name: str
    arguments: str
    metadata: str
    owner_may_approve: bool
    is_set_aside: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome:
    """How a run ended, as it is stored."""

    status: Run.Status
    #: Why it failed or was interrupted.
    cause: str = ""
    #: What people are told, where that is more than the cause's usual words.
    message: str = ""
    #: Another attempt follows.
    will_retry: bool = False
    #: The provider ended the answer at its limit of length.
    truncated: bool = False
    open_calls: Sequence[OpenCall] = ()
    #: The agent's output as JSON holds it, unless it is text.
    output: Any = None


@dataclass(frozen=True, slots=True)
class RunStarted:
    """The prompt, if the run has one, is committed."""

    thread_id: str
    run_id: str
    prompt: Entry | None = None
    #: On a later attempt, the id of the first.
    request_id: str = ""


@dataclass(frozen=True, slots=True)
class EntryOpened:
    """An answer, a thought or a call begins. Here and below, the entry has no text."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class TextAdded:
    """More of an open entry's words, or of a call's arguments."""

    entry: Entry
    text: str


@dataclass(frozen=True, slots=True)
class EntryClosed:
    """Nothing more will be added to an entry."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class ResultAdded:
    """A tool's result, which comes whole."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class ActivitiesAdded:
    """All the cards, sources and downloads of an entry."""

    entry: Entry


@dataclass(frozen=True, slots=True)
class ProgressChanged:
    """What the running tools last reported, by call id. The conversation does not keep it."""

    run_key: str
    texts: dict[str, str]
    #: How many such events in a row this one stands for.
    count: int = 1


@dataclass(frozen=True, slots=True)
class SiteEvent:
    """An event that the site's own code emitted, as JSON. The conversation does not keep it."""

    data: dict[str, Any]


@dataclass(frozen=True, slots=True)
class RunEnded:
    """The answer, or as much of it as there is, is committed."""

    thread_id: str
    run_id: str
    outcome: Outcome


Event = (
    RunStarted
    | EntryOpened
    | TextAdded
    | EntryClosed
    | ResultAdded
    | ActivitiesAdded
    | ProgressChanged
    | SiteEvent
    | RunEnded
)

# Every process makes its own ``RunStarted`` from the run's row.
_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    kind.__name__: TypeAdapter(kind) for kind in get_args(Event) if kind is not RunStarted
}


def dump(events: Iterable[Event]) -> list[tuple[str, Any]]:
    """Return events as JSON holds them, for a checkpoint or another process."""
    named = ((type(event).__name__, event) for event in events)
    return [(n, _ADAPTERS[n].dump_python(event, exclude_defaults=True)) for n, event in named]


def load(data: Iterable[Sequence[Any]]) -> list[Event]:
    return [_ADAPTERS[name].validate_python(event) for name, event in data]


def heading(entry: Entry) -> Entry:
    """Return what is known of an entry before its text."""
    return Entry(
        kind=entry.kind,
        id=entry.id,
        tool_name=entry.tool_name,
        tool_call_id=entry.tool_call_id,
        is_output=entry.is_output,
        author=entry.author,
    )


def result_added(entry: Entry) -> ResultAdded:
    # One character more, by which an encoder knows that there was more.
    text = entry.text[: MAX_EVENT_SIZE + 1]
    result = replace(heading(entry), text=text, outcome=entry.outcome, withdrawn=entry.withdrawn)
    return ResultAdded(result)


def activities_added(entry: Entry) -> list[ActivitiesAdded]:
    if not entry.activities:
        return []
    return [ActivitiesAdded(replace(heading(entry), activities=entry.activities))]


async def rendered(events: list[Event]) -> list[Event]:
    """Return events as one reader gets them: with the HTML of cards, in their language."""
    return [
        ActivitiesAdded(*await cards.arendered([event.entry]))
        if isinstance(event, ActivitiesAdded)
        else event
        for event in events
    ]


def open_calls(approvals: Iterable[Approval]) -> list[OpenCall]:
    names = [field.name for field in fields(OpenCall) if field.name != "key"]
    return [
        OpenCall(key=str(approval.key), **{name: getattr(approval, name) for name in names})
        for approval in approvals
        if approval.decision == Approval.Decision.OPEN
    ]
