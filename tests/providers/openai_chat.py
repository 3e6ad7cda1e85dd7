"""OpenAI's Chat Completions API."""

from uuid import uuid4

from .rules import Limits, check_openai_images, count_tokens, objects_in, openai_error, require
from .steps import Interruption

MODEL = "gpt-4o"
LIMITS = Limits(context=128_000, request_bytes=50_000_000, images=500, image_bytes=20_000_000)
error_body = openai_error


def model(url, retries, name=MODEL):
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    http = DefaultAsyncHttpxClient(trust_env=False)
    client = AsyncOpenAI(base_url=url, api_key="sk-test", max_retries=retries, http_client=http)
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))


def check(request, limits):
    messages = request["messages"]
    require(messages, "Invalid 'messages': empty array.", code="empty_array", param="messages")
    unanswered = []
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            require(
                message["tool_call_id"] in unanswered,
                "Invalid parameter: messages with role 'tool' must be a response to a "
                "preceeding message with 'tool_calls'.",
                param=f"messages.[{index}].role",
            )
            unanswered.remove(message["tool_call_id"])
        else:
            _require_answered(unanswered)
            unanswered = [call["id"] for call in message.get("tool_calls", [])]
        _check_message(message, f"messages[{index}]")
    _require_answered(unanswered)
    images = [part for part in objects_in(messages) if part.get("type") == "image_url"]
    check_openai_images([image["image_url"]["url"] for image in images], limits)
    require(
        (tokens := count_tokens(messages)) <= limits.context,
        f"This model's maximum context length is {limits.context} tokens. However, your messages "
        f"resulted in {tokens} tokens. Please reduce the length of the messages.",
        code="context_length_exceeded",
        param="messages",
    )


def _require_answered(call_ids):
    require(
        not call_ids,
        "An assistant message with 'tool_calls' must be followed by tool messages responding to "
        "each 'tool_call_id'. The following tool_call_ids did not have response messages: "
        + ", ".join(call_ids),
        param="messages",
    )


def _check_message(message, path):
    for key in ["content", "tool_calls"]:
        require(message.get(key) != [], f"Invalid '{path}.{key}': empty array.", code="empty_array")
    require(
        message.get("content") is not None or message.get("tool_calls"),
        "Invalid value for 'content': expected a string, got null.",
        param=f"{path}.content",
    )
    for index, call in enumerate(message.get("tool_calls", [])):
        require(
            len(call["id"]) <= 40,
            f"Invalid '{path}.tool_calls[{index}].id': string too long. Expected a string with "
            "maximum length 40.",
            code="string_above_max_length",
        )


def events(blocks, reason, usage, name=MODEL):
    chunk = {"id": uuid4().hex, "object": "chat.completion.chunk", "created": 1, "model": name}

    def delta(finish_reason=None, **delta):
        return chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    def call_delta(**call):
        return delta(tool_calls=[{"index": calls, **call}])

    yield delta(role="assistant", content="")
    calls = 0
    for block in blocks:
        if isinstance(block, Interruption):
            yield block
        elif block.kind == "call":
            function = {"name": block.first.name, "arguments": ""}
            yield call_delta(id=block.call_id, type="function", function=function)
            yield from block.stream(lambda text: call_delta(function={"arguments": text}))
            calls += 1
        elif block.kind == "thinking":  # OpenAI sends none here, but compatible servers do.
            yield from block.stream(lambda text: delta(reasoning_content=text))
        else:
            yield from block.stream(lambda text: delta(content=text))
    if reason == "refusal":
        yield delta(refusal="I can't help with that.")
    yield delta("stop" if reason == "refusal" else reason)
    tokens = {"prompt_tokens": usage.input, "completion_tokens": usage.output}
    yield chunk | {"choices": [], "usage": tokens | {"total_tokens": sum(tokens.values())}}
    yield "[DONE]"
