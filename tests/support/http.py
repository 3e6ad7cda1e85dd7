"""The AG-UI endpoint, through Django's test clients."""

import asyncio
import json
import uuid

from tests.support.sockets import Socket

URL = "/chat/ag-ui/"


def turn(prompt, **fields):
    message = {"id": str(uuid.uuid4()), "role": "user", "content": prompt}
    return {"threadId": "t", "runId": str(uuid.uuid4()), "messages": [message], **fields}


def post(client, body, url=URL, content_type="application/json", **headers):
    data = body if isinstance(body, bytes) else json.dumps(body)
    return client.post(url, data, content_type=content_type, headers=headers)


def events_in(chunk):
    return [json.loads(line[5:]) for line in chunk.split(b"\n") if line.startswith(b"data:")]


class Stream(Socket):
    def __init__(self, response):
        assert response.status_code == 200, response.content
        self.chunks, self.events = response.streaming_content, []

    async def receive(self, timeout=25):
        async with asyncio.timeout(timeout):
            while not self.events:
                self.events = events_in(await anext(self.chunks))
        return self.events.pop(0)

    async def end(self):
        assert self.events + [chunk async for chunk in self.chunks] == []
