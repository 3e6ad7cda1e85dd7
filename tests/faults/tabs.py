"""A browser's tab, which notes down everything that it is told."""

import asyncio
from contextlib import suppress

from websockets.exceptions import WebSocketException

from tests.support.sockets import Closed

from .checker import Finished
from .cluster import open_socket
from .screen import BadOrder, Screen

NOT_FOUND = 4404


async def until(condition, seconds=None):
    """Wait for a condition, and return whether it came true in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.02)
    return bool(condition())


class Tab:
    """Keeps a socket open on one thread, to whichever server will have it."""

    def __init__(self, visit):
        self.visit, self.told = visit, visit.told
        self.screen, self.socket, self.turned_away = Screen(), None, False
        #: The screen at the end of each request's last attempt.
        self.ended = {}

    async def stay_open(self):
        visit = self.visit
        while True:
            await until(lambda: not visit.away)
            with suppress(OSError, WebSocketException):
                server = visit.chance.choice(visit.cluster.servers)
                socket = await open_socket(server, self.told.thread_id, visit.cookie)
                try:
                    while not visit.away:
                        self._note(await socket.receive(timeout=None))
                        self.socket = socket
                except Closed as closed:
                    self.turned_away |= closed.code == NOT_FOUND
                except BadOrder as error:
                    self.told.problems.append(("invalid stream", str(error)))
                finally:
                    self.socket = None
                    await socket.close()
            await asyncio.sleep(0.2)

    async def send(self, frame):
        if self.socket:
            with suppress(OSError, WebSocketException):
                await self.socket.send(frame)

    async def reload(self):
        if self.socket:
            await self.socket.close()

    def _note(self, frame):
        told, screen = self.told, self.screen
        attempt_id, request_id = screen.run_id, screen.request_id
        told.frames.append((self.visit.tabs.index(self), frame))
        screen.show(frame)
        match frame:
            case {"type": "RUN_STARTED"} if not screen.request_id.startswith("post "):
                told.accepted.add(screen.request_id)
            case {"type": "queued"} | {"type": "refused", "code": "duplicate"}:
                told.accepted.add(frame["runId"])
            case {"type": "refused", "code": code}:
                self.visit.refusals[frame["runId"]] = code
            case {"type": "RUN_FINISHED", "outcome": {"type": outcome}}:
                told.finished.append(Finished(request_id, attempt_id, outcome, screen.last_run))
                self.ended[request_id] = screen.lines
            case {"type": "RUN_ERROR"} if not frame.get("willRetry"):
                self.ended[request_id] = screen.lines
