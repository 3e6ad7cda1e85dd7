"""Anthropic's Messages API."""

import re
from itertools import groupby, takewhile
from uuid import uuid4

from .rules import (
    IMAGE_TYPES,
    Limits,
    count_tokens,
    objects_in,
    read_image,
    require,
    signature_of,
)
from .steps import Cited, Interruption

MODEL = "claude-sonnet-4-6"
LIMITS = Limits(context=200_000, request_bytes=32_000_000, images=100, image_bytes=5 * 2**20)
THINKING = ("thinking", "redacted_thinking")
STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "refusal": "refusal",
    "content_filter": "refusal",
}


def model(url, retries):
    from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    http = DefaultAsyncHttpxClient(trust_env=False)
    client = AsyncAnthropic(base_url=url, api_key="sk-test", max_retries=retries, http_client=http)
    return AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=client))


def error_body(error):
    kind, message = {
        400: ("invalid_request_error", "temperature: range: 0..1"),
        401: ("authentication_error", "invalid x-api-key"),
        413: ("request_too_large", "Request exceeds the maximum size"),
        429: ("rate_limit_error", "This request would exceed your rate limit"),
        529: ("overloaded_error", "Overloaded"),
    }.get(error.status, ("api_error", "Internal server error"))
    return {"type": "error", "error": {"type": kind, "message": error.message or message}}


def check(request, limits):
    messages = [message for message in request["messages"] if message["role"] != "system"]
    require(messages, "messages: at least one message is required")
    require(messages[0]["role"] == "user", 'messages: first message must use the "user" role')
    require(
        messages[-1]["role"] == "user",
        "This model does not support assistant message prefill. The conversation must end with "
        "a user message.",
    )
    for index, message in enumerate(messages):
        require(
            message["content"],
            f"messages.{index}: all messages must have non-empty content except for the optional "
            "final assistant message",
        )
    # Neighbouring messages of one role count as one.
    turns = [
        [block for message in same for block in _blocks(message)]
        for _, same in groupby(messages, lambda message: message["role"])
    ]
    for index, turn in enumerate(turns):
        _check_text(turn)
        _check_thinking(turn, f"messages.{index}")
    _check_calls(turns)
    if request.get("thinking", {}).get("type") == "enabled":
        _check_thinking_leads_tool_use(turns)
    _check_images([block for block in objects_in(turns) if block.get("type") == "image"], limits)
    require(
        (tokens := count_tokens([messages, request.get("system")])) <= limits.context,
        f"prompt is too long: {tokens} tokens > {limits.context} maximum",
    )


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _check_text(turn):
    for text in (block["text"] for block in turn if block["type"] == "text"):
        require(text, "messages: text content blocks must be non-empty")
        require(text.strip(), "messages: text content blocks must contain non-whitespace text")


def _check_thinking(turn, path):
    for index, block in enumerate(turn):
        if block["type"] == "thinking":
            require(
                block.get("signature") == signature_of(block["thinking"]),
                f"{path}.content.{index}: Invalid `signature` in `thinking` block",
            )
    require(
        turn[-1]["type"] not in THINKING,
        f"{path}: The final block in an assistant message cannot be `thinking`.",
    )


def _check_thinking_leads_tool_use(turns):
    start = len(turns) - 1
    while turns[start][0]["type"] == "tool_result" == turns[start][-1]["type"]:
        start -= 2
    if start < len(turns) - 1:
        require(
            (found := turns[start + 1][0]["type"]) in THINKING,
            f"messages.{start + 1}.content.0.type: Expected `thinking` or `redacted_thinking`, "
            f"but found `{found}`. When `thinking` is enabled, a final `assistant` message must "
            "start with a thinking block.",
        )


def _check_calls(turns):
    seen, calls = set(), []
    for index, turn in enumerate(turns):
        path = f"messages.{index}"
        leading = takewhile(lambda block: block["type"] == "tool_result", turn)
        missing = ", ".join(set(calls) - {block["tool_use_id"] for block in leading})
        require(
            not missing,
            f"messages.{index - 1}: `tool_use` ids were found without `tool_result` blocks "
            f"immediately after: {missing}. Each `tool_use` block must have a corresponding "
            "`tool_result` block in the next message.",
        )
        results = [block for block in turn if block["type"] == "tool_result"]
        answered = [result["tool_use_id"] for result in results]
        for result in results:
            require(
                (call_id := result["tool_use_id"]) in calls,
                f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each "
                "`tool_result` block must have a corresponding `tool_use` block in the previous "
                "message.",
            )
            require(
                answered.count(call_id) == 1, f"{path}: each tool_use must have a single result"
            )
            require(
                result.get("content") or not result.get("is_error"),
                f"{path}.tool_result: content cannot be empty if `is_error` is true",
            )
        calls = []
        for use in (block for block in turn if block["type"] == "tool_use"):
            require(use["id"] not in seen, f"{path}: `tool_use` ids must be unique")
            require(
                re.fullmatch(r"[a-zA-Z0-9_-]+", use["id"]),
                f"{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
            )
            require(
                isinstance(use["input"], dict),
                f"{path}.tool_use.input: Input should be a valid dictionary",
            )
            seen.add(use["id"])
            calls.append(use["id"])


def _check_images(images, limits):
    require(len(images) <= limits.images, f"Too much media: {len(images)} images > {limits.images}")
    pixels = 2000 if len(images) > 20 else 8000
    for source in (image["source"] for image in images if image["source"]["type"] == "base64"):
        require(
            source["media_type"] in IMAGE_TYPES,
            f"image.source.base64.media_type: Input should be one of {IMAGE_TYPES}",
        )
        require(
            (size := len(source["data"])) <= limits.image_bytes,
            f"image.source.base64: image exceeds 5 MB maximum: {size} bytes > "
            f"{limits.image_bytes} bytes",
        )
        media_type, side = read_image(source["data"])
        require(media_type, "Could not process image")
        require(
            media_type == source["media_type"],
            f"Image does not match the provided media type {source['media_type']}",
        )
        require(
            side <= pixels,
            f"At least one of the image dimensions exceed max allowed size: {pixels} pixels",
        )


def events(blocks, reason, usage):
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": MODEL}
    tokens = {
        "input_tokens": usage.input - usage.cache_read - usage.cache_written,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_written,
        "output_tokens": 1,  # The real first event has some already.
    }
    message |= {"content": [], "usage": tokens}
    yield {"type": "message_start", "message": message}
    index = 0
    for block in blocks:
        if isinstance(block, Interruption):
            yield block
        else:
            yield from _block_events(block, index)
            index += 1
    ending = {"type": "message_delta", "delta": {"stop_reason": STOP_REASONS[reason]}}
    yield ending | {"usage": {"output_tokens": usage.output}}
    yield {"type": "message_stop"}


def _block_events(block, index):
    def delta(kind, **fields):
        return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}

    if block.kind == "thinking":
        start = {"type": "thinking", "thinking": "", "signature": ""}
        kind, key = "thinking_delta", "thinking"
    elif block.kind == "call":
        start = {"type": "tool_use", "id": block.call_id, "name": block.first.name}
        start, kind, key = start | {"input": {}}, "input_json_delta", "partial_json"
    else:
        start, kind, key = {"type": "text", "text": ""}, "text_delta", "text"
    yield {"type": "content_block_start", "index": index, "content_block": start}
    if isinstance(cited := block.first, Cited):
        source = {"type": "web_search_result_location", "url": cited.url, "title": cited.title}
        source |= {"cited_text": cited.text, "encrypted_index": "x"}
        yield delta("citations_delta", citation=source)
    yield from block.stream(lambda text: delta(kind, **{key: text}))
    if block.kind == "thinking":
        yield delta("signature_delta", signature=signature_of(block.text))
    yield {"type": "content_block_stop", "index": index}
