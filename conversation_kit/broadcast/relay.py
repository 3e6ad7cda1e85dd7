"""Notices between processes, over the channel layer.

They only hurry: everything in them also reaches every process through the database. So a
notice that cannot be sent is dropped, and nothing ever waits for the layer.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from channels.layers import InMemoryChannelLayer, get_channel_layer
from django.utils.crypto import salted_hmac
from pydantic_core import from_json, to_json

from conversation_kit.concurrency.tasks import Background, Outage
from conversation_kit.db import encryption

Notice = dict[str, Any]

VERSION = 3
OUTBOX_SIZE = 2000
TIMEOUT_SECONDS = 2.0
#: Redis forgets groups when it restarts, and does not say so.
REJOIN_SECONDS = 10.0
#: How long the news of a run waits for that of others, to share a notice that every process hears.
GATHER_SECONDS = 0.05


class Relay:
    """One channel for the whole process, in one group for the whole site."""

    def __init__(self, background: Background, handle: Callable[[Notice], None]) -> None:
        self.background, self.handle = background, handle
        self.channel = ""
        # Redis database numbers do not keep two sites' publications apart.
        site = salted_hmac("conversation_kit.relay", "", algorithm="sha256").hexdigest()
        # Nor may releases that speak different versions, which meet in the database only.
        self.group = f"conversation_kit.{VERSION}.{site}"
        self._outbox: deque[tuple[str | None, Notice]] = deque(maxlen=OUTBOX_SIZE)
        self._filled = asyncio.Event()
        self._mentioned: set[str] = set()
        self._outage = Outage("The channel layer is failing")
        self.layer: Any = get_channel_layer()
        self.enabled = self.layer is not None and not isinstance(self.layer, InMemoryChannelLayer)

    def start(self) -> None:
        if self.enabled:
            self.background.spawn(self._listen())
            self.background.spawn(self._send())

    def send(self, notice: Notice, to: str | None = None) -> None:
        """Send to one process's channel or, by default, to every process."""
        if self.enabled:
            self._outbox.append((to, notice))
            self._filled.set()

    def mention(self, thread_id: str) -> None:
        """Tell every process, in a moment, that a run has started or ended on a thread."""
        if self.enabled:
            if not self._mentioned:
                self.background.loop.call_later(GATHER_SECONDS, self.send_mentions)
            self._mentioned.add(thread_id)

    def send_mentions(self) -> None:
        if self._mentioned:
            self.send({"kind": "runs", "threads": list(self._mentioned)})
            self._mentioned.clear()

    async def _send(self) -> None:
        while await self._filled.wait():
            self._filled.clear()
            try:
                while self._outbox:
                    to, notice = self._outbox.popleft()
                    text = to_json({**notice, "from": self.channel}, inf_nan_mode="null").decode()
                    message = {"type": "conversation_kit.notice", "json": encryption.encrypt(text)}
                    async with asyncio.timeout(TIMEOUT_SECONDS):
                        if to:
                            await self.layer.send(to, message)
                        else:
                            await self.layer.group_send(self.group, message)
                    self._outage.clear()
            except Exception:
                self._outage.report()
                self._outbox.clear()

    async def _listen(self) -> None:
        while not self.channel:
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    self.channel = await self.layer.new_channel()
            except Exception:
                self._outage.report()
                await asyncio.sleep(TIMEOUT_SECONDS)
        self.background.spawn(self._stay_in_group())
        while True:
            try:
                # No timeout: cancelling this deletes a pub/sub channel.
                message = await self.layer.receive(self.channel)
                text = encryption.decrypt(message["json"])
                if isinstance(text, encryption.Sealed):  # The database has the news too.
                    continue
                if (notice := from_json(text))["from"] != self.channel:
                    self.handle(notice)
            except Exception:
                self._outage.report()
                await asyncio.sleep(0.5)

    async def _stay_in_group(self) -> None:
        try:
            while True:
                try:
                    async with asyncio.timeout(TIMEOUT_SECONDS):
                        await self.layer.group_add(self.group, self.channel)
                except Exception:
                    self._outage.report()
                await asyncio.sleep(TIMEOUT_SECONDS if self._outage.ongoing else REJOIN_SECONDS)
        finally:  # A script's loop ends, and would leave its channel in the group for a day.
            with suppress(Exception):
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await self.layer.group_discard(self.group, self.channel)
