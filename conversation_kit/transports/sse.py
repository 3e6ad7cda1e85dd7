"""What the HTTP endpoints for stock clients share: who is asking, refusals, and the stream."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any

from channels.db import aclose_old_connections
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.handlers.asgi import ASGIRequest
from django.db import Error as DatabaseError
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.utils.translation import gettext
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from conversation_kit import runs
from conversation_kit.access import auditing
from conversation_kit.concurrency import blocking
from conversation_kit.concurrency.sharing import work_for
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, ThreadNotFound, http_status, unavailable
from conversation_kit.identity import Identity, identify, identify_by_session, welcome_guest
from conversation_kit.models import THREAD_ID_PATTERN
from conversation_kit.requests import RunRequest

from . import handshake, sign_in, wsgi
from .ag_ui import decoder, encoder, own_frames
from .ag_ui.encoder import Frame
from .sign_in import SignedOut, SignIn

logger = logging.getLogger("conversation_kit")

View = Callable[..., Coroutine[Any, Any, HttpResponseBase]]
Batches = AsyncGenerator[list[Frame], None]

#: How often a silent stream shows proxies that it is alive.
KEEP_ALIVE_SECONDS = 5.0

HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store, no-transform",
    "Content-Encoding": "identity",  # Or GZipMiddleware would hold events back.
    "X-Accel-Buffering": "no",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Dialect:
    """How one protocol's stream differs from another's."""

    name: auditing.Via
    #: Makes the event for a refusal that comes after the status was sent.
    error: Callable[[Refused], Frame]
    headers: Mapping[str, str] = field(default_factory=dict)
    trailer: str = ""


def endpoint(method: str, *, takes_json: bool = False) -> Callable[[View], View]:
    """Make an async view whose refusals are JSON. With ``takes_json``, it is given ``data``."""

    def decorate(view: View) -> View:
        @wraps(view)
        async def on_a_lasting_loop(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            response = _respond(view, request, kwargs, takes_json)
            if isinstance(request, ASGIRequest):
                runs.serve()
                return await response
            # Under the test client this loop ends with the view, and would take the run with it.
            return await asyncio.wrap_future(blocking.submit(response, blocking.lasting_loop()))

        # Stock clients send no CSRF token. ``_respond`` has the checks that take its place.
        public = csrf_exempt(login_not_required(require_http_methods([method])(on_a_lasting_loop)))
        for alias in settings.DATABASES:
            transaction.non_atomic_requests(alias)(public)
        return public

    return decorate


async def blank_request(request: HttpRequest, thread_id: object, name: str = "id") -> RunRequest:
    """Return what the transport knows. ``name`` is the client's word for the thread's id."""
    work_for(request.META.get("REMOTE_ADDR", ""), str(thread_id))
    if (identity := await in_site_thread(_identify, request)) is None:
        raise SignedOut
    if not (isinstance(thread_id, str) and re.fullmatch(THREAD_ID_PATTERN, thread_id)):
        raise Refused("invalid", f"{name} must be 1 to 128 ASCII letters, digits, - and _.")
    work_for(identity.payer, thread_id)
    return RunRequest(
        thread_id=thread_id,
        identity=identity,
        agent=request.GET.get("agent") or "default",
        subject_key=request.GET.get("subject", ""),
    )


async def stream(
    request: HttpRequest, asked: RunRequest, batches: Batches, dialect: Dialect
) -> HttpResponseBase:
    """Send batches of events for as long as the asker may have them. Without any, send a 204."""
    if (first := await anext(batches, None)) is None:  # Up to here, a refusal has a status.
        return HttpResponse(status=204, headers={"Cache-Control": "no-store"})
    await auditing.anote_read(asked.thread_id, asked.user, dialect.name)
    chunks, headers = (
        _chunks(request, asked, first, batches, dialect),
        {**HEADERS, **dialect.headers},
    )
    if not isinstance(request, ASGIRequest):
        content = blocking.iterate(chunks, asyncio.get_running_loop())
        return StreamingHttpResponse(content, headers=headers)
    # Django would keep a connection that middleware used until the stream ends.
    await aclose_old_connections()
    return StreamingHttpResponse(chunks, headers=headers)


async def _respond(
    view: View, request: HttpRequest, kwargs: dict[str, Any], takes_json: bool
) -> HttpResponseBase:
    run_id = None
    try:
        if not handshake.origin_is_trusted(request):
            raise Refused("forbidden", "The request's origin is not in CSRF_TRUSTED_ORIGINS.")
        if takes_json:
            kwargs["data"] = _read(request)
            run_id = decoder.run_id_of(kwargs["data"])
        wsgi.check_not_in_worker(request)
        return await view(request, **kwargs)
    except Refused as refusal:  # Not kept in a local, whose cycle would keep the request's data.
        return _refusing(refusal, run_id)
    except ThreadNotFound:
        return _refusing(_missing(), run_id)
    except DatabaseError:
        logger.warning("The database failed a request to %s", request.path)
        return _refusing(unavailable(), run_id)


def _refusing(refusal: Refused, run_id: str | None) -> HttpResponse:
    return JsonResponse(own_frames.refused(refusal, run_id), status=http_status(refusal.code))


def _read(request: HttpRequest) -> dict[str, Any]:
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


async def _chunks(
    request: HttpRequest,
    asked: RunRequest,
    first: list[Frame],
    batches: AsyncIterator[list[Frame]],
    dialect: Dialect,
) -> AsyncGenerator[str, None]:
    signed_in = asyncio.ensure_future(_while_signed_in(request, asked))
    coming = asyncio.ensure_future(anext(batches, None))
    try:
        yield _encode(first)
        while True:
            both: list[asyncio.Future[Any]] = [signed_in, coming]
            await asyncio.wait(
                both, timeout=KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if signed_in.done():
                signed_in.result()
                raise SignedOut
            if not coming.done():
                yield ": keep-alive\n\n"
            elif (events := coming.result()) is None:
                break
            else:
                coming = asyncio.ensure_future(anext(batches, None))
                if events:
                    yield _encode(events)
    except Refused as refusal:
        yield _encode([dialect.error(refusal)])
    except ThreadNotFound:
        yield _encode([dialect.error(_missing())])
    finally:
        signed_in.cancel()
        coming.cancel()
    if dialect.trailer:
        yield dialect.trailer


async def _while_signed_in(request: HttpRequest, asked: RunRequest) -> None:
    """End when the sign-in has. It runs beside the stream, which never waits for it."""
    held = SignIn(asked, partial(sign_in.identify_afresh, request, request.session.session_key))
    with suppress(TimeoutError):
        while True:
            async with asyncio.timeout(held.seconds_left):
                await asyncio.sleep(sign_in.RECHECK_SECONDS)
                with suppress(DatabaseError):
                    await held.check()


def _missing() -> Refused:
    return Refused("not_found", gettext("There is no such chat."))


def _encode(events: list[Frame]) -> str:
    return "".join(f"data: {encoder.encode(event)}\n\n" for event in events)
