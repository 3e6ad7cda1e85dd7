"""AG-UI over HTTP and server-sent events."""

from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.urls import path

from conversation_kit import runs
from conversation_kit.access.subjects import SubjectWatch
from conversation_kit.requests import RunRequest
from conversation_kit.transports import sse

from . import commands, decoder, own_frames, streams

AG_UI = sse.Dialect(
    name="ag_ui",
    error=lambda refusal: {"type": "RUN_ERROR", "code": refusal.code, "message": refusal.message},
)


@sse.endpoint("POST", takes_json=True)
async def ag_ui(request: HttpRequest, data: dict[str, Any]) -> HttpResponseBase:
    blank = await sse.blank_request(request, data.get("threadId"), "threadId")
    match decoder.decode(data, blank):
        case RunRequest() as asked if data.get("messages") == [] and not asked.decisions:
            await SubjectWatch().check(blank)
            return await sse.stream(request, blank, streams.rejoin(asked), AG_UI)
        case RunRequest() as asked:
            if isinstance(started := await runs.start(asked), runs.Queued):
                return JsonResponse(own_frames.queued(started), status=202)
            events = streams.run(started, asked, held=_questions_in(data))
            return await sse.stream(request, blank, events, AG_UI)
        case command:
            await SubjectWatch().check(blank)
            reply = await commands.carry_out(command, blank.thread_id, blank.identity)
            return JsonResponse(reply) if reply else HttpResponse(status=204)


def _questions_in(data: dict[str, Any]) -> int:
    messages = data.get("messages")
    sent = messages if isinstance(messages, list) else []
    return sum(isinstance(message, dict) and message.get("role") == "user" for message in sent)


urlpatterns = [path("ag-ui/", ag_ui, name="ag_ui")]
