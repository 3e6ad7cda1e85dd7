"""Clients that time an answer, and fail unless they get all of it."""

import json
import time
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

import httpx2
import websockets

from .model import STAMP_CHARS, prompt_for, tokens


@dataclass
class Answer:
    #: Seconds from the prompt.
    first_token: float
    #: For each token, the seconds from when the model was due to send it.
    delays: list[float]


class Client:
    async def ask(self, count=1, pause=0, **fields):
        sent, deltas, arrivals = time.monotonic(), [], []
        async for frame in self.frames(prompt_for(count, pause), **fields):
            if frame["type"] == "TEXT_MESSAGE_CONTENT":
                deltas.append(frame["delta"])
                arrivals.append(time.monotonic())
        stamp, words = (text := "".join(deltas))[:STAMP_CHARS], text[STAMP_CHARS:]
        if frame["type"] != "RUN_FINISHED" or words != "".join(tokens(count)):
            raise RuntimeError(f"An answer was not whole. Its last frame: {frame}")
        received = list(accumulate(map(len, deltas)))
        ends = enumerate(accumulate(map(len, tokens(count))))
        delays = [
            arrivals[bisect_left(received, STAMP_CHARS + end)] - float(stamp) - n * pause
            for n, end in ends
        ]
        return Answer(arrivals[0] - sent, delays)


class SocketClient(Client):
    async def open(self, url, cookie):
        self.socket = await websockets.connect(
            f"ws://{url}",
            additional_headers={"Cookie": cookie},
            proxy=None,
            compression=None,
            ping_interval=None,
            max_queue=None,
            open_timeout=60,
            close_timeout=1,
        )
        await self.socket.recv()
        return self

    def frames(self, prompt, **fields):
        return self.exchange(json.dumps({"prompt": prompt, **fields}))

    async def stop(self):
        await self.socket.send(json.dumps({"type": "stop"}))

    async def exchange(self, request):
        await self.socket.send(request)
        async for text in self.socket:
            yield (frame := json.loads(text))
            if frame["type"] == "RUN_STARTED" and frame["input"]["messages"]:
                self.last_prompt = frame["input"]["messages"][0]["id"]
            if frame["type"] in {"RUN_FINISHED", "RUN_ERROR", "refused"}:
                return

    async def close(self):
        await self.socket.close()


class EventStreamClient(Client):
    async def open(self, url, cookie):
        self.url, _, self.thread_id = f"http://{url}".partition("#")
        self.http = http_client(cookie)
        return self

    async def frames(self, prompt):
        body = {
            "threadId": self.thread_id,
            "runId": "run",
            "tools": [],
            "context": [],
            "messages": [{"id": "prompt", "role": "user", "content": prompt}],
        }
        async with self.http.stream("POST", self.url, json=body) as response:
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data:"):
                    yield json.loads(line.removeprefix("data:"))

    async def close(self):
        await self.http.aclose()


def http_client(cookie):
    return httpx2.AsyncClient(headers={"Cookie": cookie}, timeout=60, trust_env=False, verify=False)
