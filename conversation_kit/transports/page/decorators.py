"""What the page's routes have in common: who is asking, and how a refusal looks."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseError
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.utils.translation import gettext
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_http_methods
from pydantic import BaseModel, ValidationError

from conversation_kit import history
from conversation_kit.exceptions import Refused, http_status, unavailable
from conversation_kit.identity import identify_by_hook, identify_by_session
from conversation_kit.transports import handshake
from conversation_kit.transports.ag_ui import decoder

logger = logging.getLogger("conversation_kit")

View = Callable[..., HttpResponse]
Form = TypeVar("Form", bound=BaseModel)


def public_route(*methods: str) -> Callable[[View], View]:
    """Make a view for anyone, whose refusals are JSON."""

    def decorate(view: View) -> View:
        @wraps(view)
        def refusing(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            try:
                return view(request, **kwargs)
            except Refused as refused:
                return refusal(refused.code, refused.message)
            except Http404:
                return refusal("not_found", gettext("This no longer exists."))
            except (DatabaseError, OSError):  # Such as a full disk, or a storage that is away.
                logger.exception("Could not serve %s", request.path)
                return refusal("unavailable", unavailable().message)

        limited = never_cache(require_http_methods(methods)(refusing))
        return transaction.non_atomic_requests(login_not_required(limited))

    return decorate


def route(*methods: str) -> Callable[[View], View]:
    """Make a view that is given the caller's ``Identity`` after the request."""

    def decorate(view: View) -> View:
        @wraps(view)
        def identified(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if identity := identify_by_hook(request):
                # Its clients have no CSRF token, and yet the hook may have gone by a cookie.
                if request.method != "GET" and not handshake.origin_is_trusted(request):
                    raise Refused("forbidden", "The origin is not in CSRF_TRUSTED_ORIGINS.")
                return view(request, identity, **kwargs)
            if identity := identify_by_session(request):
                return csrf_protect(view)(request, identity, **kwargs)
            return not_signed_in()

        return public_route(*methods)(csrf_exempt(identified))

    return decorate


def refusal(code: str, message: str, **details: str) -> HttpResponse:
    return JsonResponse({"code": code, "message": message, **details}, status=http_status(code))


def not_signed_in(**details: str) -> HttpResponse:
    return refusal("unauthenticated", gettext("Sign in to continue."), **details)


def body_as(form: type[Form], request: HttpRequest) -> Form:
    try:
        return form.model_validate(decoder.parse(request.body))
    except ValidationError as error:
        raise Refused("invalid", f"{history.describe(error)}.") from None
