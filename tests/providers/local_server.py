"""A small model on a server like llama.cpp's, which speaks Chat Completions.

Its template wants the roles to alternate, it takes no files, nobody knows its window, and its
errors are none that Pydantic AI knows.
"""

from itertools import pairwise

from . import openai_chat
from .rules import Limits, count_tokens, objects_in, require
from .steps import HttpError

MODEL = "small-local"
LIMITS = Limits(context=32_000, request_bytes=50_000_000, images=0, image_bytes=0)
error_body = openai_chat.error_body


def model(url, retries):
    return openai_chat.model(url, retries, MODEL)


def events(blocks, reason, usage):
    return openai_chat.events(blocks, reason, usage, MODEL)


def check(request, limits):
    messages = request["messages"]
    kinds = {part.get("type") for part in objects_in(messages)}
    if "image_url" in kinds:
        raise HttpError(500, "This server has no vision.")
    require(not kinds & {"file", "input_audio"}, "Only text can be sent.")
    require(count_tokens(messages) <= limits.context, "That needs more room.", code="no_room")
    roles = [message["role"] for message in messages]
    while roles[:1] == ["system"]:
        del roles[0]
    require("system" not in roles, "A system message has to come first.")
    for pair in pairwise(["assistant", *roles]):
        require(
            pair not in {("user", "user"), ("assistant", "assistant"), ("tool", "user")},
            "The roles have to alternate.",
        )
    ids = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    require(len(ids) == len(set(ids)), "Two calls have one id.")
    openai_chat.check(request, limits)
