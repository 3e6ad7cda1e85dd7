"""The socket: it decodes, authenticates and encodes. The rules live in ``runs``."""

import asyncio
import logging
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from autobahn.exception import Disconnected
from channels import DEFAULT_CHANNEL_LAYER
from channels.consumer import get_handler_name
from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.utils import await_many_dispatch
from django.db import Error as DatabaseError
from django.urls import set_script_prefix
from django.utils import translation
from django.utils.translation import gettext

from . import runs
from .access import auditing
from .broadcast.events import RunStarted
from .concurrency.sharing import work_for
from .concurrency.tasks import give_a_moment
from .exceptions import Refused, ThreadNotFound, unavailable
from .identity import Identity
from .requests import RunRequest
from .transports import handshake, sign_in
from .transports.ag_ui import commands, decoder, encoder, own_frames
from .transports.ag_ui.encoder import Frame
from .transports.socket.frame_rate import FrameBudget, Inbox
from .transports.socket.html_frames import HtmlFrames

__all__ = ["ChatConsumer"]

logger = logging.getLogger("conversation_kit")

SUBPROTOCOL = "ag-ui"
#: Names no layer, so a socket gets no channel: the process has one for all its sockets.
NO_LAYER = "conversation_kit.none"

#: What sending raises, under Daphne and under other servers, before the disconnect is delivered.
CLIENT_GONE = (Disconnected, OSError)

NOT_SIGNED_IN = 4401
NOT_FOUND = 4404
TOO_MANY = 4429
UNAVAILABLE = 4503


class ChatConsumer(AsyncWebsocketConsumer):
    """One client's socket on one thread."""

    channel_layer_alias = NO_LAYER

    thread_id: str
    agent: str
    _sign_in: sign_in.SignIn

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.groups is not None and cls.channel_layer_alias == NO_LAYER:
            cls.channel_layer_alias = DEFAULT_CHANNEL_LAYER

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._inbox, self._budget = Inbox(), FrameBudget()
        self._closed = False
        self._writer: asyncio.Task[None] | None = None
        self._recheck: asyncio.Task[None] | None = None
        self._joined = asyncio.Event()
        self._own_run = ""

    @property
    def identity(self) -> Identity:
        return self._sign_in.asker.identity

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        reader = asyncio.create_task(self._inbox.fill_from(receive))
        try:
            await super().__call__(scope, self._inbox.get, send)
        except asyncio.CancelledError:
            if not runs.get_hub().draining:
                raise
            await self._see_runs_out()
        finally:
            for task in filter(None, [reader, self._writer, self._recheck]):
                task.cancel()

    async def dispatch(self, message: Any) -> None:
        # Channels would first visit the one thread that all of the process's ORM calls share.
        await getattr(self, get_handler_name(message))(message)

    async def websocket_disconnect(self, message: Any) -> None:
        self._closed = True
        for group in self.groups or ():
            await self.channel_layer.group_discard(group, self.channel_name)
        await self.disconnect(message.get("code", 1005))
        raise StopConsumer

    async def connect(self) -> None:
        runs.serve()
        request = handshake.as_request(self.scope)
        if not handshake.origin_is_trusted(request):
            await self.close()
            return
        translation.activate(handshake.language_of(request))
        set_script_prefix(request.META["SCRIPT_NAME"])
        self.thread_id = self.scope["url_route"]["kwargs"]["thread_id"]
        self.agent = request.GET.get("agent") or "default"
        self._html = HtmlFrames(self.thread_id) if request.GET.get("html") == "1" else None
        # A browser that offers subprotocols, to carry a token, needs one of them chosen.
        subprotocol = SUBPROTOCOL if SUBPROTOCOL in self.scope.get("subprotocols", ()) else None
        await self.accept(subprotocol)  # First, or the browser would not learn the close code.
        work_for(request.META.get("REMOTE_ADDR", ""), self.thread_id)
        find = partial(handshake.identify_socket, self.scope)
        try:
            identity = await sign_in.look_up(find)
        except DatabaseError as error:
            logger.warning("Could not open a socket on thread %.128r: %s", self.thread_id, error)
            await self._close_with(UNAVAILABLE)
        except sign_in.SignedOut:
            await self._close_with(NOT_SIGNED_IN)
        else:
            asker = RunRequest(
                thread_id=self.thread_id,
                identity=identity,
                agent=self.agent,
                subject_key=request.GET.get("subject", ""),
            )
            self._sign_in = sign_in.SignIn(asker, find)
            work_for(identity.payer, self.thread_id)
            self._writer = asyncio.create_task(self._write())
            self._writer.add_done_callback(lambda _: self._joined.set())
            await self._joined.wait()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self._closed:
            return
        within_rate, run_id = self._budget.spend(), None
        if self._budget.exhausted or self._inbox.overflowed:
            self._inbox.overflowed = True
            await self._close_with(TOO_MANY)
            return
        try:
            if text_data is None and within_rate:
                raise Refused("invalid", "The frame is binary; send JSON as text.")
            data = decoder.parse(text_data or "")
            run_id = decoder.run_id_of(data)
            if not within_rate:
                raise Refused("rate_limited", gettext("Too many requests. Slow down."))
            await self._act(data)
        except Refused as refusal:
            await self._send_frame(own_frames.refused(refusal, run_id))
        except ThreadNotFound:
            await self._close_with(NOT_FOUND)
        except DatabaseError:
            logger.warning("The database failed a request on thread %s", self.thread_id)
            await self._send_frame(own_frames.refused(unavailable(), run_id))

    async def _act(self, data: dict[str, Any]) -> None:
        # Stop and ping have to work while the database is away or a hook is slow. A run can wait.
        is_run = data.get("type") is None
        await (self._check_sign_in(strict=True) if is_run else self._check_in_passing())
        if self._closed:
            return
        match decoder.decode(data, self._blank_request()):
            case RunRequest() as request:
                self._own_run = request.run_id
                if isinstance(started := await runs.start(request), runs.Queued):
                    await self._send_frame(own_frames.queued(started))
            case command:
                if reply := await commands.carry_out(command, self.thread_id, self.identity):
                    await self._send_frame(reply)

    def _blank_request(self) -> RunRequest:
        return replace(self._sign_in.asker, run_id=str(uuid.uuid4()))

    async def _write(self) -> None:
        expiry, is_noted = asyncio.timeout(self._sign_in.seconds_left), False
        try:
            if self._sign_in.asker.subject_key:  # The thread's own is checked as it is read.
                await self._sign_in.check_subject()
            with runs.get_hub().watch(self.thread_id, self.identity) as watcher:
                async with expiry:
                    async for update in watcher.updates():
                        await self._check_before(update)
                        if self._closed:
                            return
                        is_noted = is_noted or await self._note_read()
                        for frame in await self._frames_for(update):
                            await self._send_frame(frame)
                        self._joined.set()
        except ThreadNotFound:
            await self._close_with(NOT_FOUND)
        except Refused:
            await self._close_with(TOO_MANY)
        except Exception:
            if expiry.expired():
                await self._close_with(NOT_SIGNED_IN)
            else:
                logger.exception("Closed a socket on thread %.128r", self.thread_id)
                await self._close_with(UNAVAILABLE)

    async def _note_read(self) -> bool:
        return await auditing.anote_read(self.thread_id, self.identity.user, "socket")

    async def _frames_for(self, update: runs.Update) -> list[Frame]:
        if isinstance(update, runs.Handover):
            return [own_frames.handover(update)]
        if isinstance(update, runs.QueueChanged):
            return [own_frames.queue(update.waiting)]
        if isinstance(update, runs.TitleChanged):
            return [own_frames.title(update.title)]
        if isinstance(update, runs.Snapshot):
            frame = own_frames.thread(update)
            return await self._html.for_snapshot(update, frame) if self._html else [frame]
        return await self._html.for_events(update) if self._html else encoder.frames(update)

    async def _check_before(self, update: runs.Update) -> None:
        is_due = self._sign_in.is_due
        match update:  # What someone else has sent may come from a later sign-in.
            case [RunStarted(run_id=run_id), *_] if run_id != self._own_run:
                await self._check_sign_in()
            case runs.QueueChanged(waiting=[*_, newest]) if newest.run_id != self._own_run:
                await self._check_sign_in()
            case list():
                if is_due:
                    await self._check_in_passing()
            case _ if is_due or (self._recheck and not self._recheck.done()):
                await self._check_sign_in()

    async def _check_sign_in(self, *, strict: bool = False) -> None:
        """Close the socket if its user is no longer signed in."""
        try:
            await self._sign_in.check(for_a_run=strict)
        except sign_in.SignedOut:
            await self._close_with(NOT_SIGNED_IN)
        except ThreadNotFound:
            await self._close_with(NOT_FOUND)
        except DatabaseError:
            if strict:
                raise
        except Exception:
            logger.exception("Could not check the sign-in on thread %.128r", self.thread_id)
            await self._close_with(UNAVAILABLE)

    async def _check_in_passing(self) -> None:
        """A check that is slow holds nothing up, and still closes the socket once it knows."""
        if self._recheck is None or self._recheck.done():
            self._recheck = asyncio.create_task(self._check_sign_in())
            await give_a_moment(self._recheck)

    async def _see_runs_out(self) -> None:
        """Daphne cancels every socket as shutdown begins, but the runs have a grace period."""
        reading = asyncio.create_task(await_many_dispatch([self._inbox.get], self.dispatch))
        await asyncio.wait([reading, runs.get_hub().drain()], return_when=asyncio.FIRST_COMPLETED)
        if not reading.cancel():
            reading.exception()
        await self._close_with(UNAVAILABLE)

    async def _send_frame(self, frame: Frame) -> None:
        if not self._closed:
            with suppress(*CLIENT_GONE):
                await self.send(encoder.encode(frame))

    async def _close_with(self, code: int) -> None:
        if not self._closed:
            self._closed = True
            with suppress(*CLIENT_GONE):
                await self.close(code)
