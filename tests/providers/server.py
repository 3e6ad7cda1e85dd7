"""The server that checks each request against a provider's rules and streams a scripted reply."""

import json
import select
import threading
from collections import deque
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import anthropic_messages, openai_chat, openai_responses
from .steps import At, Drop, End, Hold, HttpError, Interruption, into_blocks

PROVIDERS = {
    "openai-responses": openai_responses,
    "openai-chat": openai_chat,
    "anthropic": anthropic_messages,
}
USAGE = (10, 2)


class Provider(ThreadingHTTPServer):
    """A stand-in for one of ``PROVIDERS``, which serves while it is entered."""

    def __init__(self, name, keep_alive=False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.name, self.api = name, PROVIDERS[name]
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closed, self.keep_alive = False, keep_alive
        self.reset()

    def reset(self):
        self.limits = replace(self.api.LIMITS)
        self.replies = deque()
        #: The reply when none is scripted, or a function from the request's body to one.
        self.default = ["Hello", " there"]
        #: The body of every request, and the message for each one that broke a rule.
        self.requests, self.refusals = [], []

    def script(self, *replies):
        """Queue replies, each a list of steps or an ``HttpError``. A refusal uses none up."""
        self.replies.extend(replies)

    def model(self, retries=0):
        """Pydantic AI's real model on the real SDK. It keeps no connection, so needs no closing."""
        return self.api.model(self.url, retries)

    def reply_to(self, body):
        self.requests.append(request := json.loads(body))
        try:
            if len(body) > self.limits.request_bytes:
                raise HttpError(413)
            self.api.check(request, self.limits)
        except HttpError as refusal:
            self.refusals.append(self.api.error_body(refusal)["error"]["message"])
            return refusal
        if not request.get("stream"):
            return HttpError(501, "The stand-in only streams.")
        reply = self.replies.popleft() if self.replies else self.default
        return reply(request) if callable(reply) else reply

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed = True
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    """Answers one request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        reply = self.server.reply_to(self.rfile.read(int(self.headers["Content-Length"])))
        with suppress(ConnectionError):
            if isinstance(reply, HttpError):
                self.refuse(reply)
            else:
                self.stream(reply)

    def refuse(self, error):
        wait = {"Retry-After-Ms": 1}  # The SDKs' own pause between tries is seconds.
        if error.retry_after is not None:
            wait = {"Retry-After": error.retry_after}
        self.begin(error.status, {"Content-Type": "application/json", **wait})
        self.send_chunk(json.dumps(self.server.api.error_body(error)))
        self.send_chunk("")

    def stream(self, steps):
        events = list(self.server.api.events(*into_blocks(steps), USAGE))
        for step in steps:
            if isinstance(step, At):
                places = [
                    n for n, event in enumerate(events) if not isinstance(event, Interruption)
                ]
                events.insert(places[min(step.events, len(places) - 1)], step.interruption)
        self.begin(200, {"Content-Type": "text/event-stream"})
        for event in events:
            if isinstance(event, End):
                break
            if isinstance(event, Drop):
                self.close_connection = True
                return
            if isinstance(event, Hold):
                self.wait_at(event)
            elif isinstance(event, str):
                self.send_chunk(f"data: {event}\n\n")
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.send_chunk(f"{name}data: {json.dumps(event)}\n\n")
        self.send_chunk("")

    def wait_at(self, hold):
        hold.arrived.set()
        while not hold.released.wait(0.05):
            hung_up, _, _ = select.select([self.connection], [], [], 0)
            if hung_up or self.server.closed:
                raise ConnectionAbortedError

    def begin(self, status, headers):
        self.send_response_only(status)
        headers["Connection"] = "keep-alive" if self.server.keep_alive else "close"
        for header in {"Transfer-Encoding": "chunked", **headers}.items():
            self.send_header(*header)
        self.end_headers()

    def send_chunk(self, text):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text.encode()))
