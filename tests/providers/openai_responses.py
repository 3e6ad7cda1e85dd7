"""OpenAI's Responses API, with a reasoning model.

An item that followed reasoning has that reasoning's id in its own, which is how the stand-in
knows the pair again.
"""

from itertools import count
from uuid import uuid4

from .rules import (
    Limits,
    check_openai_images,
    count_tokens,
    objects_in,
    openai_error,
    require,
    signature_of,
)
from .steps import Block, HttpError, Interruption

MODEL = "gpt-5.2"
LIMITS = Limits(context=272_000, request_bytes=50_000_000, images=500, image_bytes=20_000_000)
PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "web_search_call": "ws"}
AFTER = "_after_"
error_body = openai_error


def model(url, retries):
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    http = DefaultAsyncHttpxClient(trust_env=False)
    client = AsyncOpenAI(base_url=url, api_key="sk-test", max_retries=retries, http_client=http)
    return OpenAIResponsesModel(MODEL, provider=OpenAIProvider(openai_client=client))


def encrypt(item_id):
    return f"{item_id}:{signature_of(item_id)}"


def check(request, limits):
    items = request["input"]
    require(items, 'One of "input" or "previous_response_id" must be provided.')
    _check_ids(items)
    _check_reasoning(items)
    _check_calls(items)
    images = [part for part in objects_in(items) if part.get("type") == "input_image"]
    check_openai_images([image.get("image_url", "") for image in images], limits)
    require(
        count_tokens([items, request.get("instructions")]) <= limits.context,
        "Your input exceeds the context window of this model. Please adjust your input and try "
        "again.",
        code="context_length_exceeded",
        param="input",
    )


def _check_ids(items):
    seen = set()
    for index, item in enumerate(items):
        if item_id := item.get("id"):
            prefix = PREFIXES.get(item.get("type", "message"), "")
            require(
                item_id.startswith(prefix),
                f"Invalid 'input[{index}].id': '{item_id}'. Expected an ID that begins with "
                f"'{prefix}'.",
                code="invalid_value",
            )
            require(item_id not in seen, f"Duplicate item found with id {item_id}.", param="input")
            seen.add(item_id)


def _check_reasoning(items):
    for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
        item_id = item.get("id") or ""
        if item.get("type") == "reasoning":
            if not (encrypted := item.get("encrypted_content")):  # It was cut off, so never stored.
                raise HttpError(404, f"Item with id '{item_id}' not found.", param="input")
            require(
                encrypted == encrypt(item_id or encrypted.partition(":")[0]),
                f"The encrypted content for item {item_id} could not be verified.",
                code="invalid_encrypted_content",
            )
            # Reasoning from another endpoint comes without ids.
            is_output = after.get("role") == "assistant" or after.get("type") == "function_call"
            require(
                (after.get("id") or "").endswith(AFTER + item_id) if item_id else is_output,
                f"Item '{item_id}' of type 'reasoning' was provided without its required "
                "following item.",
                param="input",
            )
        elif reasoning_id := item_id.partition(AFTER)[2]:
            require(
                before.get("id") == reasoning_id,
                f"Item '{item_id}' of type '{item.get('type')}' was provided without its "
                f"required 'reasoning' item: '{reasoning_id}'.",
                param="input",
            )


def _check_calls(items):
    unanswered = []
    for item in items:
        if item.get("type") == "function_call":
            unanswered.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            require(
                item["call_id"] in unanswered,
                f"No tool call found for function call output with call_id {item['call_id']}.",
                param="input",
            )
            unanswered.remove(item["call_id"])
    calls = ", ".join(unanswered)
    require(not calls, f"No tool output found for function call {calls}.", param="input")


def events(blocks, reason, usage):
    numbers, output = count(), []
    response = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": 1, "model": MODEL}

    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    yield event("created", response=response | {"status": "in_progress", "output": []})
    refusal = Block("", ["I can't help with that."])
    for block in [*blocks, refusal] if reason == "refusal" else blocks:
        if isinstance(block, Interruption):
            yield block
        else:
            kind = "refusal" if block is refusal else block.kind
            yield from _item_events(block, kind, output, event)
    tokens = {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    response |= {"status": "completed", "output": output, "usage": tokens}
    if cause := {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reason):
        response |= {"status": "incomplete", "incomplete_details": {"reason": cause}}
    yield event(response["status"], response=response)


def _item_events(block, kind, output, event):
    text = block.text
    follows = output and output[-1]["type"] == "reasoning"
    suffix = block.id[:16] + (AFTER + output[-1]["id"] if follows else "")
    if kind == "search":
        item = {"type": "web_search_call", "id": f"ws_{suffix}", "status": "in_progress"}
        yield event("output_item.added", item=item, output_index=len(output))
        yield from block.chunks
        output.append(item | {"status": "completed", "action": {"type": "search", "query": "q"}})
        yield event("output_item.done", item=output[-1], output_index=len(output) - 1)
        return
    if kind == "thinking":
        item = {"type": "reasoning", "id": f"rs_{block.id[:16]}", "summary": []}
        summary = [{"type": "summary_text", "text": text}]
        done = {"summary": summary, "encrypted_content": encrypt(item["id"])}
        name, place, whole = "reasoning_summary_text", {"summary_index": 0}, {"text": text}
    elif kind == "call":
        item = {"type": "function_call", "id": f"fc_{suffix}", "call_id": block.call_id}
        item |= {"name": block.first.name, "arguments": ""}
        done = whole = {"arguments": text}
        name, place = "function_call_arguments", {}
    else:
        item = {"type": "message", "id": f"msg_{suffix}", "role": "assistant", "content": []}
        name, key = ("refusal", "refusal") if kind == "refusal" else ("output_text", "text")
        place, whole = {"content_index": 0, "logprobs": []}, {key: text}
        done = {"content": [{"type": name, "annotations": [], **whole}]}
    index = {"output_index": len(output)}
    place |= {"item_id": item["id"], **index}
    yield event("output_item.added", item=item | {"status": "in_progress"}, **index)
    yield from block.stream(lambda chunk: event(f"{name}.delta", delta=chunk, **place))
    yield event(f"{name}.done", **whole, **place)
    output.append(item | done | {"status": "completed"})
    yield event("output_item.done", item=output[-1], **index)
