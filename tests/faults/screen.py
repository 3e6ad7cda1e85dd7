"""What a client shows, built from its frames alone."""

from pydantic_ai.messages import ModelMessagesTypeAdapter

STARTS = {
    "TEXT_MESSAGE_START": "assistant",
    "REASONING_MESSAGE_START": "reasoning",
    "TOOL_CALL_START": "call",
}
DELTAS = {"TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT", "TOOL_CALL_ARGS"}
ENDS = {"TEXT_MESSAGE_END", "REASONING_MESSAGE_END", "TOOL_CALL_END"}
ROLES = {
    "user-prompt": "user",
    "text": "assistant",
    "thinking": "reasoning",
    "tool-call": "call",
    "tool-return": "tool",
}


class BadOrder(AssertionError):
    """The frames are not a valid AG-UI stream."""


class Screen:
    def __init__(self, *frames):
        #: A role and a text for each message id.
        self.messages = {}
        self.interrupts = []
        self.queued = []
        #: The id of the run in progress, and of the request that it is an attempt at.
        self.run_id = self.request_id = None
        self._before_run = 0
        self._open = {}
        self.show(*frames)

    @property
    def lines(self):
        return [tuple(message) for message in self.messages.values()]

    @property
    def last_run(self):
        return self.lines[self._before_run :]

    def show(self, *frames):
        for frame in frames:
            self._show(frame)
        return self

    def _show(self, frame):
        kind = frame["type"]
        subject = frame.get("messageId") or frame.get("toolCallId")
        if kind.isupper() and (kind == "RUN_STARTED") == (self.run_id is not None):
            raise BadOrder(f"{kind} while the run in progress is {self.run_id}")
        if kind in DELTAS | ENDS and subject not in self._open:
            raise BadOrder(f"{kind} for {subject}, which is not open")

        if kind == "thread":
            self.messages, self.run_id, self._open = {}, None, {}
            self.interrupts, self.queued = frame["interrupts"], frame["queued"]
            self._add_whole(frame["messages"])
        elif kind == "queue":
            self.queued = frame["queued"]
        elif kind == "RUN_STARTED":
            self.request_id = frame.get("parentRunId", frame["runId"])
            self.run_id, self.interrupts, self._before_run = frame["runId"], [], len(self.messages)
            self._add_whole(frame["input"]["messages"])
        elif kind in STARTS:
            self._open[subject] = self._add(frame.get("parentMessageId", subject), STARTS[kind])
        elif kind in DELTAS:
            self._open[subject][1] += frame["delta"]
        elif kind in ENDS:
            del self._open[subject]
        elif kind == "TOOL_CALL_RESULT":
            last = next(reversed(self.messages))
            self._add(subject, "tool", frame["content"])
            if self.messages[last][0] == "user":  # It closes a call from before this question.
                self.messages[last] = self.messages.pop(last)
        elif kind in {"RUN_FINISHED", "RUN_ERROR"}:
            if kind == "RUN_FINISHED" and self._open:
                raise BadOrder(f"RUN_FINISHED while {list(self._open)} is open")
            self.interrupts = frame.get("outcome", {}).get("interrupts", [])
            self.run_id, self._open = None, {}

    def _add_whole(self, messages):
        for message in messages:
            if calls := message.get("toolCalls"):
                self._add(message["id"], "call", calls[0]["function"]["arguments"])
            else:
                self._add(message["id"], message["role"], message["content"])

    def _add(self, message_id, role, text=""):
        if message_id in self.messages:
            raise BadOrder(f"The message {message_id} came twice")
        self.messages[message_id] = [role, text]
        return self.messages[message_id]


def messages_in(text):
    return ModelMessagesTypeAdapter.validate_json(text or "[]")


def lines_of(messages):
    """What a screen has to show for these messages, worked out without the kit."""
    parts = [part for message in messages for part in message.parts if part.part_kind in ROLES]
    return [
        (ROLES[part.part_kind], part.args if part.part_kind == "tool-call" else part.content)
        for part in parts
    ]
