"""AG-UI over HTTP and server-sent events: it decodes, authenticates and encodes."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from channels.db import aclose_old_connections
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.handlers.asgi import ASGIRequest
from django.db import Error as DatabaseError
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.urls import path
from django.utils.translation import gettext
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from conversation_kit import runs
from conversation_kit.access.subjects import SubjectWatch
from conversation_kit.concurrency import blocking
from conversation_kit.concurrency.sharing import work_for
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, ThreadNotFound, http_status, unavailable
from conversation_kit.identity import Identity, identify, identify_by_session, welcome_guest
from conversation_kit.models import THREAD_ID_PATTERN
from conversation_kit.requests import RunRequest
from conversation_kit.transports import handshake

from . import decoder, encoder, own_frames, streams
from .encoder import Frame

logger = logging.getLogger("conversation_kit")

#: How often a stream checks its sign-in, and shows proxies that it is alive.
RECHECK_SECONDS = 5.0

HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store, no-transform",
    "Content-Encoding": "identity",  # Or GZipMiddleware would hold events back.
    "X-Accel-Buffering": "no",
}


@csrf_exempt  # Stock clients send no token. ``_read`` has the checks that take its place.
@login_not_required
@require_POST
async def ag_ui(request: HttpRequest) -> HttpResponseBase:
    if isinstance(request, ASGIRequest):
        runs.serve()
        return await _respond(request)
    # Under WSGI this loop ends with the view, and would take the run with it.
    return await asyncio.wrap_future(blocking.submit(_respond(request), blocking.lasting_loop()))


async def _respond(request: HttpRequest) -> HttpResponseBase:
    run_id = None
    try:
        data = _read(request)
        run_id = decoder.run_id_of(data)
        work_for(request.META.get("REMOTE_ADDR", ""), str(data.get("threadId")))
        if (identity := await in_site_thread(_identify, request)) is None:
            raise _signed_out()
        return await _act(request, identity, data)
    except Refused as error:
        refusal = error
    except ThreadNotFound:
        refusal = _missing()
    except DatabaseError:
        logger.warning("The database failed a request to %s", request.path)
        refusal = unavailable()
    return JsonResponse(own_frames.refused(refusal, run_id), status=http_status(refusal.code))


def _read(request: HttpRequest) -> dict[str, Any]:
    if not handshake.origin_is_trusted(request):
        raise Refused("forbidden", "The request's origin is not in CSRF_TRUSTED_ORIGINS.")
    # No form can send this type, and no script on another origin without a preflight.
    if request.content_type != "application/json":
        raise Refused("not_json", "The request's Content-Type must be application/json.")
    return decoder.parse(request.read(conf.MAX_REQUEST_BYTES + 1))


def _identify(request: HttpRequest) -> Identity | None:
    # A client whose token has run out is told so, and does not carry on as a guest.
    if (identity := identify(request)) or "Authorization" in request.headers:
        return identity
    welcome_guest(request)
    return identify_by_session(request)


async def _act(request: HttpRequest, identity: Identity, data: dict[str, Any]) -> HttpResponseBase:
    thread_id = data.get("threadId")
    if not (isinstance(thread_id, str) and re.fullmatch(THREAD_ID_PATTERN, thread_id)):
        raise Refused("invalid", "threadId must be 1 to 128 ASCII letters, digits, - and _.")
    work_for(identity.payer, thread_id)
    blank = RunRequest(
        thread_id=thread_id,
        identity=identity,
        agent=request.GET.get("agent") or "default",
        subject_key=request.GET.get("subject", ""),
    )
    match decoder.decode(data, blank):
        case RunRequest() as asked if data.get("messages") == [] and not asked.decisions:
            await SubjectWatch().check(blank)
            return await _stream(request, blank, streams.rejoin(asked))
        case RunRequest() as asked:
            if isinstance(started := await runs.start(asked), runs.Queued):
                return JsonResponse(own_frames.queued(started), status=202)
            return await _stream(request, blank, streams.run(started, asked))
        case decoder.Stop(run_id):
            await SubjectWatch().check(blank)
            await runs.stop(thread_id, identity, run_id)
    return HttpResponse(status=204)


async def _stream(
    request: HttpRequest, asked: RunRequest, batches: AsyncGenerator[list[Frame], None]
) -> StreamingHttpResponse:
    first = await anext(batches)  # Up to here, a refusal can still have a status.
    chunks = _chunks(request, asked, first, batches)
    if not isinstance(request, ASGIRequest):
        content = blocking.iterate(chunks, asyncio.get_running_loop())
        return StreamingHttpResponse(content, headers=HEADERS)
    # Django would keep a connection that middleware used until the stream ends.
    await aclose_old_connections()
    return StreamingHttpResponse(chunks, headers=HEADERS)


async def _chunks(
    request: HttpRequest,
    asked: RunRequest,
    first: list[Frame],
    batches: AsyncIterator[list[Frame]],
) -> AsyncGenerator[str, None]:
    signed_in = asyncio.ensure_future(_while_signed_in(request, asked))
    coming = asyncio.ensure_future(anext(batches, None))
    try:
        yield _encode(first)
        while True:
            both: list[asyncio.Future[Any]] = [signed_in, coming]
            await asyncio.wait(both, timeout=RECHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if signed_in.done():
                signed_in.result()
                raise _signed_out()
            if not coming.done():
                yield ": keep-alive\n\n"
            elif (events := coming.result()) is None:
                return
            else:
                coming = asyncio.ensure_future(anext(batches, None))
                yield _encode(events)
    except Refused as refusal:
        yield _encode([{"type": "RUN_ERROR", "code": refusal.code, "message": refusal.message}])
    except ThreadNotFound:
        yield _encode([{"type": "RUN_ERROR", "code": "not_found", "message": _missing().message}])
    finally:
        signed_in.cancel()
        coming.cancel()


async def _while_signed_in(request: HttpRequest, asked: RunRequest) -> None:
    """Return once the sign-in has ended. It runs beside the stream, which never waits for it."""
    subject = SubjectWatch()
    now: Identity | None = asked.identity
    with suppress(TimeoutError):
        while now and now.owner_key == asked.identity.owner_key:
            left = now.expires_at.timestamp() - time.time() if now.expires_at else None
            async with asyncio.timeout(left):
                await asyncio.sleep(RECHECK_SECONDS)
                with suppress(DatabaseError):
                    key = request.session.session_key
                    now = await in_site_thread(handshake.identify_afresh, request, key)
                    if now and now.owner_key == asked.identity.owner_key:
                        await subject.check(replace(asked, identity=now))


def _missing() -> Refused:
    return Refused("not_found", gettext("There is no such chat."))


def _signed_out() -> Refused:
    return Refused("unauthenticated", gettext("You are not signed in."))


def _encode(events: list[Frame]) -> str:
    return "".join(f"data: {encoder.encode(event)}\n\n" for event in events)


for alias in settings.DATABASES:
    transaction.non_atomic_requests(alias)(ag_ui)

urlpatterns = [path("ag-ui/", ag_ui, name="ag_ui")]
