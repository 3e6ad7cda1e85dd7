"""The routes of the AI SDK's default transport, and the two that it lacks."""

from dataclasses import replace
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.urls import path
from pydantic_core import to_json

from conversation_kit import runs
from conversation_kit.access import auditing, policy
from conversation_kit.access.subjects import SubjectWatch
from conversation_kit.exceptions import unreadable
from conversation_kit.rendering import cards
from conversation_kit.requests import RunRequest
from conversation_kit.transports import sse
from conversation_kit.transports.page.threads import bad_cursor

from . import decoder, encoder, messages, streams

AI_SDK = sse.Dialect(
    name="ai_sdk",
    error=lambda refusal: encoder.error(refusal.message),
    headers={"X-Vercel-AI-UI-Message-Stream": "v1"},
    trailer="data: [DONE]\n\n",
)


@sse.endpoint("POST", takes_json=True)
async def ask(request: HttpRequest, data: dict[str, Any]) -> HttpResponseBase:
    blank = await sse.blank_request(request, data.get("id"))
    form = decoder.parse(data)
    asked = decoder.decode(form, replace(blank, run_id=data.get("runId") or blank.run_id))
    if form.is_redo:
        stored = await policy.open_thread(blank.thread_id, blank.identity)
        asked = decoder.as_redo(form, asked, stored.messages)
    runner = await runs.start(asked)
    assert isinstance(runner, runs.Runner)  # It did not ask to wait.
    return await sse.stream(request, blank, streams.run(runner, blank), AI_SDK)


@sse.endpoint("GET")
async def rejoin(request: HttpRequest, thread_id: str) -> HttpResponseBase:
    asker = await _asker(request, thread_id)
    return await sse.stream(request, asker, streams.rejoin(asker), AI_SDK)


@sse.endpoint("POST")
async def stop(request: HttpRequest, thread_id: str) -> HttpResponseBase:
    await runs.stop(thread_id, (await _asker(request, thread_id)).identity)
    return HttpResponse(status=204)


@sse.endpoint("GET")
async def message_list(request: HttpRequest, thread_id: str) -> HttpResponseBase:
    identity = (await _asker(request, thread_id)).identity
    stored = await policy.open_thread(thread_id, identity)
    if stored.history.problem:
        raise unreadable(stored.history.problem)
    if before := request.GET.get("before"):
        try:
            page = messages.whole_turns(stored.messages, before)
        except ValueError:
            raise bad_cursor() from None
        page = replace(page, entries=await cards.arendered(page.entries))
        listing = messages.listing(thread_id, page)
    else:
        with runs.get_hub().watch(thread_id, identity) as watcher:
            listing = (await streams.View.of(watcher)).listing()
    await auditing.anote_read(thread_id, identity.user, "ai_sdk")
    headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
    return HttpResponse(to_json(listing, inf_nan_mode="null"), headers=headers)


async def _asker(request: HttpRequest, thread_id: str) -> RunRequest:
    asker = await sse.blank_request(request, thread_id)
    await SubjectWatch().check(asker)
    return asker


urlpatterns = [
    # The client adds "/<id>/stream" to its address, so people also give that without a slash.
    path("ai-sdk", ask, name="ai_sdk"),
    path("ai-sdk/", ask, name="ai_sdk"),
    path("ai-sdk/<thread_id>/stream", rejoin, name="ai_sdk_stream"),
    path("ai-sdk/<thread_id>/stop", stop, name="ai_sdk_stop"),
    path("ai-sdk/<thread_id>/messages", message_list, name="ai_sdk_messages"),
]
