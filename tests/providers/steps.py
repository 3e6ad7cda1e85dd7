"""What a reply is made of: texts, ``Think`` and ``Call``, with interruptions among them.

Neighbouring texts are the chunks of one block, and so are neighbouring thoughts. So in
``[Think("a"), Drop(), Think("b")]`` the reasoning is never signed, and in ``[Think("a"), Drop()]``
it is.
"""

import asyncio
import json
import threading
from dataclasses import dataclass, field
from uuid import uuid4


@dataclass
class Think:
    """A chunk of reasoning."""

    text: str = "Let me think."


@dataclass
class Cited:
    """A text with a source. Only Anthropic's stand-in sends the source."""

    text: str
    url: str
    title: str


@dataclass
class Call:
    """A tool call. ``midway`` is an interruption, or a ``Finish``, half way through its JSON."""

    name: str
    arguments: dict = field(default_factory=dict)
    midway: object = None
    id: str = ""


@dataclass
class Search:
    """A web search that the provider runs. Only the Responses stand-in has it."""

    midway: object = None


@dataclass
class Raw:
    """A reply that is these bytes, for a provider that has no stand-in."""

    body: bytes
    content_type: str = "text/event-stream"
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Finish:
    """Ends the reply for the reason "length", "refusal" or "content_filter"."""

    reason: str


class Interruption:
    """A step that happens to the connection, and is no part of the answer."""


class Drop(Interruption):
    """The connection breaks."""


class End(Interruption):
    """The HTTP response ends properly, but without the provider's closing events."""


class Hold(Interruption):
    """The stream waits here until ``release()``, or until the client hangs up."""

    def __init__(self):
        self.arrived, self.released = threading.Event(), threading.Event()

    async def reached(self, timeout=30):
        """Wait until all that comes before has been sent. The client may still be reading it."""
        async with asyncio.timeout(timeout):
            while not self.arrived.is_set():
                await asyncio.sleep(0.002)

    def release(self):
        self.released.set()


@dataclass
class At:
    """Interrupts after this many events on the wire, or before the last if there are fewer."""

    events: int
    interruption: Interruption


@dataclass
class HttpError(Exception):
    """A reply that is an error. The stand-ins' own rules raise it too."""

    status: int
    message: str = ""
    code: str | None = None
    param: str | None = None
    retry_after: float | None = None


@dataclass
class Block:
    """One text, one piece of reasoning or one call, as chunks and interruptions."""

    first: object
    chunks: list
    id: str = field(default_factory=lambda: uuid4().hex)

    @property
    def kind(self):
        return {Think: "thinking", Call: "call", Search: "search"}.get(type(self.first), "text")

    @property
    def text(self):
        return "".join(chunk for chunk in self.chunks if isinstance(chunk, str))

    @property
    def call_id(self):
        return self.first.id or f"call_{self.id}"

    def stream(self, to_event):
        return (to_event(chunk) if isinstance(chunk, str) else chunk for chunk in self.chunks)


def into_blocks(steps):
    """Return the blocks with the interruptions between them, and the reason for finishing."""
    blocks, between = [], []
    for step in steps:
        if isinstance(step, Finish):
            return blocks + between, step.reason
        if isinstance(step, Interruption):
            between.append(step)
        elif isinstance(step, Call):
            arguments = json.dumps(step.arguments)
            head, tail = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
            if isinstance(step.midway, Finish):
                return [*blocks, *between, Block(step, [head])], step.midway.reason
            chunks = [head, step.midway, tail] if step.midway else [head, tail]
            blocks, between = [*blocks, *between, Block(step, chunks)], []
        elif isinstance(step, Search):
            blocks, between = [*blocks, *between, Block(step, [*filter(None, [step.midway])])], []
        elif not isinstance(step, At):
            text = step if isinstance(step, str) else step.text
            if blocks and type(step) is type(blocks[-1].first) is not Cited:
                blocks[-1].chunks += [*between, text]
            else:
                blocks += [*between, Block(step, [text])]
            between = []
    calls = any(isinstance(step, Call) for step in steps)
    return blocks + between, "tool_calls" if calls else "stop"
