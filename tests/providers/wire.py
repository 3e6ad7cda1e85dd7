"""A loopback server that speaks OpenAI's and Anthropic's streaming formats, and their faults."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = ["Hello", " there"]
CITATION = {
    "type": "web_search_result_location",
    "url": "https://example.com/greetings",
    "title": "Greetings",
    "cited_text": "Hello there",
    "encrypted_index": "x",
}

ERRORS = {
    "openai": {
        "rate limit": (429, "requests", "rate_limit_exceeded", "Rate limit reached"),
        "overflow": (
            400,
            "invalid_request_error",
            "context_length_exceeded",
            "This model's maximum context length is 128000 tokens.",
        ),
        "bad key": (401, "invalid_request_error", "invalid_api_key", "Incorrect API key: sk-test"),
    },
    "anthropic": {
        "rate limit": (429, "rate_limit_error", None, "Your rate limit is exceeded"),
        "overflow": (
            400,
            "invalid_request_error",
            None,
            "prompt is too long: 250000 tokens > 200000 maximum",
        ),
        "bad key": (401, "authentication_error", None, "invalid x-api-key"),
    },
}


def openai_events():
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
    for delta in [{"role": "assistant"}, *({"content": word} for word in WORDS)]:
        yield chunk | {"choices": [{"index": 0, "delta": delta}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    yield chunk | {"choices": [], "usage": usage}


def anthropic_events(cited):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6"}
    usage = {"input_tokens": 10, "output_tokens": 0}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    # Each cited span is a block of its own.
    for index, words in enumerate([[word] for word in WORDS] if cited else [WORDS]):
        block = {"type": "text", "text": ""}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        deltas = [{"type": "citations_delta", "citation": CITATION}] if cited else []
        for delta in deltas + [{"type": "text_delta", "text": word} for word in words]:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}
    yield {"type": "message_delta", **ending}
    yield {"type": "message_stop"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        provider = self.server
        provider.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if provider.fault in ERRORS[provider.name]:
            status, kind, code, message = ERRORS[provider.name][provider.fault]
            error = {"type": "error", "error": {"type": kind, "code": code, "message": message}}
            self._begin(status, "application/json")
            self._chunk(json.dumps(error))
        else:
            self._begin(200, "text/event-stream")
            is_openai = provider.name == "openai"
            for event in openai_events() if is_openai else anthropic_events(provider.cites):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self._chunk(f"{name}data: {json.dumps(event)}\n\n")
                if provider.fault == "cut" and WORDS[0] in json.dumps(event):
                    return
        self._chunk("")

    def _begin(self, status, content_type):
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()

    def _chunk(self, text):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text.encode()))


class Provider(ThreadingHTTPServer):
    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), Handler)
        self.name, self.fault, self.requests = name, None, []
        self.cites = False
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()
