"""Models on the SDKs of providers that have no stand-in. They are answered with ``Raw`` bytes."""

import json
import struct
from zlib import crc32

from pydantic_ai.models import infer_model
from pydantic_ai.providers import infer_provider_class

from .steps import Raw

NAMES = {
    "bedrock": "us.amazon.nova-micro-v1:0",
    "deepseek": "deepseek-reasoner",
    "google": "gemini-2.5-pro",
    "groq": "llama-3.3-70b-versatile",
    "mistral": "mistral-large-latest",
    "ollama": "qwen3",
    "openrouter": "google/gemini-2.5-pro",
}


def model_for(name, url):
    """Each has the loopback address and a dummy key, so it looks for neither elsewhere."""
    options = {"api_key": "unused", "base_url": url}
    if name == "bedrock":
        options = {"bedrock_client": _bedrock_client(url)}
    elif name in {"deepseek", "ollama", "openrouter"}:
        from openai import AsyncOpenAI

        options = {"openai_client": AsyncOpenAI(**options, max_retries=0)}
    provider = infer_provider_class(name)(**options)
    return infer_model(f"{name}:{NAMES[name]}", lambda _: provider)


def _bedrock_client(url):
    import boto3
    from botocore.config import Config

    session = boto3.Session("unused", "unused", region_name="us-east-1")
    config = Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy")
    return session.client("bedrock-runtime", endpoint_url=url, config=config)


def chat_stream(*deltas, ends):
    """Chat Completions, or near enough. As on Groq, it has no usage."""
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices += [{"delta": {}, "finish_reason": ends}] * bool(ends)
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return _events(chunk | {"choices": [{"index": 0, **choice}]} for choice in choices)


def words(name, text, ends):
    """A stream of these words, in a provider's format, with or without its ending."""
    if name == "google":  # Every chunk has usage.
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}}
        candidate |= {"finishReason": "STOP"} if ends else {}
        usage = {"promptTokenCount": 5, "candidatesTokenCount": 2}
        return _events([{"candidates": [candidate], "usageMetadata": usage}])
    if name == "bedrock":
        events = [
            ("messageStart", {"role": "assistant"}),
            ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}),
            *[("messageStop", {"stopReason": "end_turn"})] * ends,
        ]
        body = b"".join(_aws_event(*event) for event in events)
        return Raw(body, "application/vnd.amazon.eventstream")
    return chat_stream({"role": "assistant", "content": text}, ends=ends and "stop")


def _events(values):
    return Raw("".join(f"data: {json.dumps(value)}\n\n" for value in values).encode())


def _aws_event(kind, payload):
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in [(b":event-type", kind.encode()), (b":message-type", b"event")]
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    for addition in [b"", headers + body]:
        message += addition + struct.pack(">I", crc32(message + addition))
    return message
