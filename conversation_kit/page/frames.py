"""The extra frames that carry HTML, for sockets that ask with ``?html=1``."""

from conversation_kit.agui import Event
from conversation_kit.runs import Snapshot


class HtmlFrames:
    """One for each such socket. It is given the plain frames, and returns all that are sent."""

    def __init__(self, thread_id: str) -> None:
        self.thread_id = thread_id

    async def for_snapshot(self, snapshot: Snapshot, frame: Event) -> list[Event]:
        return [frame]

    async def for_events(self, events: list[Event]) -> list[Event]:
        return events
