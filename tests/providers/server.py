"""The server that checks each request against a provider's rules and streams a scripted reply."""

import json
import select
import threading
from collections import deque
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import anthropic_messages, local_server, openai_chat, openai_responses
from .prompt_cache import PromptCache
from .rules import Usage, count_tokens
from .steps import At, Drop, End, Hold, HttpError, Interruption, Raw, Search, into_blocks

PROVIDERS = {
    "openai-responses": openai_responses,
    "openai-chat": openai_chat,
    "anthropic": anthropic_messages,
    "local": local_server,
}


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
        #: Whether replies report the tokens of their requests, and not a fixed few.
        self.counts_tokens = False
        #: What each reply reported.
        self.usages, self._cache = [], PromptCache()

    def script(self, *replies):
        """Queue replies, each a list of steps or an ``HttpError``. A refusal uses none up."""
        self.replies.extend(replies)

    def model(self, retries=0):
        """Pydantic AI's real model on the real SDK. It keeps no connection, so needs no closing."""
        return self.api.model(self.url, retries)

    def reply_to(self, body):
        self.requests.append(request := json.loads(body))
        if self.replies and isinstance(self.replies[0], Raw):
            return self.replies.popleft()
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

    def usage_of(self, request, blocks):
        usage = Usage()
        if self.counts_tokens:
            sent = [request.get(key) for key in ["tools", "system", "instructions", "messages"]]
            usage.input = count_tokens([*sent, request.get("input")])
            usage.output = 1 + count_tokens([getattr(block, "text", "") for block in blocks])
            if self.api is anthropic_messages:
                usage.cache_read, usage.cache_written = self._cache.use(request)
        self.usages.append(usage)
        return usage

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
        body = self.rfile.read(int(self.headers["Content-Length"]))
        reply = self.server.reply_to(body)
        with suppress(ConnectionError):
            if isinstance(reply, HttpError):
                self.refuse(reply)
            elif isinstance(reply, Raw):
                self.begin(reply.status, {"Content-Type": reply.content_type, **reply.headers})
                for chunk in [*filter(None, [reply.body]), b""]:
                    self.send_chunk(chunk)
            else:
                self.stream(json.loads(body), reply)

    def refuse(self, error):
        wait = {"Retry-After-Ms": 1}  # The SDKs' own pause between tries is seconds.
        if error.retry_after is not None:
            wait = {"Retry-After": error.retry_after}
        self.begin(error.status, {"Content-Type": "application/json", **wait})
        self.send_chunk(json.dumps(self.server.api.error_body(error)))
        self.send_chunk("")

    def stream(self, request, steps):
        if self.server.api is not openai_responses:
            steps = [step for step in steps if not isinstance(step, Search)]
        blocks, reason = into_blocks(steps)
        events = list(self.server.api.events(blocks, reason, self.server.usage_of(request, blocks)))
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
        data = text.encode() if isinstance(text, str) else text
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
