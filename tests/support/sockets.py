"""One client for the chat socket, to the application in this process or to a real server."""

import asyncio
import json

import websockets
from asgiref.testing import ApplicationCommunicator
from django.conf import settings
from django.test import Client

FINAL = {"RUN_FINISHED", "RUN_ERROR", "refused"}


class Closed(Exception):
    def __init__(self, code):
        super().__init__(code)
        self.code = code


def session_cookie(user):
    client = Client()
    client.force_login(user)
    return f"{settings.SESSION_COOKIE_NAME}={client.session.session_key}"


def text_of(frames):
    return "".join(f["delta"] for f in frames if f["type"] == "TEXT_MESSAGE_CONTENT")


def types_of(frames):
    return [frame["type"] for frame in frames]


class Socket:
    #: The first frame.
    thread = None

    async def receive(self, timeout=25):
        text = await asyncio.wait_for(self.receive_text(), timeout)
        assert len(text.encode()) <= 512 * 1024
        return json.loads(text)

    async def send(self, frame):
        await self.send_raw(json.dumps(frame))

    async def until(self, *types, timeout=25):
        """Return the frames up to and including the first of one of these types."""
        frames = [await self.receive(timeout)]
        while frames[-1]["type"] not in (types or FINAL):
            frames.append(await self.receive(timeout))
        return frames

    async def ask(self, prompt, **fields):
        await self.send({"prompt": prompt, **fields})
        return await self.until()

    async def answer(self, interrupt, **payload):
        entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}
        await self.send({"resume": [entry]})
        return await self.until()

    async def quiet(self):
        """Whether the server had nothing to say before its answer to a ping."""
        await self.send({"type": "ping"})
        return await self.receive() == {"type": "pong"}

    async def close_code(self, timeout=25):
        try:
            await self.until("never", timeout=timeout)
        except Closed as closed:
            return closed.code


class LocalSocket(Socket):
    async def open(self, application, path, headers, **scope):
        path, _, query = path.partition("?")
        scope = {
            "type": "websocket",
            "path": path,
            "query_string": query.encode(),
            "headers": [(k.lower().encode(), v.encode()) for k, v in headers.items()],
            "client": ["127.0.0.1", 50000],
            **scope,
        }
        self.communicator = ApplicationCommunicator(application, scope)
        await self.communicator.send_input({"type": "websocket.connect"})
        if (await self.communicator.receive_output(10))["type"] != "websocket.accept":
            await self.close()
            raise Closed(None)

    async def send_raw(self, data):
        kind = "bytes" if isinstance(data, bytes) else "text"
        await self.communicator.send_input({"type": "websocket.receive", kind: data})

    async def receive_text(self):
        message = await self.communicator.output_queue.get()
        if message["type"] == "websocket.close":
            raise Closed(message.get("code"))
        return message["text"]

    async def close(self):
        await self.communicator.send_input({"type": "websocket.disconnect", "code": 1000})
        await self.communicator.wait(10)


class RemoteSocket(Socket):
    async def open(self, url, headers):
        self.connection = await websockets.connect(
            url, additional_headers=headers, proxy=None, close_timeout=1, ping_interval=None
        )

    async def send_raw(self, data):
        await self.connection.send(data)

    async def receive_text(self):
        try:
            return await self.connection.recv()
        except websockets.ConnectionClosed as closed:
            raise Closed(closed.rcvd.code if closed.rcvd else 1006) from None

    async def close(self):
        await self.connection.close()
