"""The page itself, and the first request that its script makes."""

from django.conf import global_settings, settings
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import render, resolve_url
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.utils.crypto import salted_hmac
from django.utils.translation import get_language
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.http import require_safe

from conversation_kit.access import subjects
from conversation_kit.conf import conf
from conversation_kit.identity import Identity, identify, visitor_name, welcome_guest

from .decorators import not_signed_in, public_route


@login_not_required
@never_cache
@require_safe
def chat(request: HttpRequest) -> HttpResponse:
    welcome_guest(request)
    if (identity := identify(request)) is None:
        if not (url := login_url()):
            raise PermissionDenied("The chat needs a login page. Set LOGIN_URL.")
        return redirect_to_login(request.get_full_path(), url)
    agent = request.GET.get("agent", "")
    if agent and agent not in conf.AGENTS:
        raise Http404("CONVERSATION_KIT_AGENTS has no agent of that name.")
    key = request.GET.get("subject")
    subject = subjects.named(identity, agent or "default", key) if key else None
    return render(request, "conversation_kit/page.html", {"agent": agent, "subject": subject})


def login_url() -> str:
    """``LOGIN_URL``, except on a new site, where the only login page is the admin's."""
    usual = str(global_settings.LOGIN_URL)
    paths = [usual, f"/{get_language()}{usual}"]
    if usual != settings.LOGIN_URL or any(map(is_valid_path, paths)):
        return resolve_url(settings.LOGIN_URL)
    try:
        return reverse("admin:login")
    except NoReverseMatch:
        return ""


@public_route("GET")
@csrf_protect  # Sets the cookie, also on a site without the middleware.
def session(request: HttpRequest) -> HttpResponse:
    """Asked for when a chat opens, so that a page with a closed one sets no cookie."""
    welcome_guest(request)
    identity = identify(request)
    visitor = visitor_name(request, identity)
    if identity is None:
        return not_signed_in(visitor=visitor)
    return JsonResponse(
        {
            "owner": "" if identity.guest else _storage_name(request, identity),
            "visitor": visitor,
            "csrfHeader": settings.CSRF_HEADER_NAME.removeprefix("HTTP_").replace("_", "-"),
            "csrfToken": get_token(request),
        }
    )


def _storage_name(request: HttpRequest, identity: Identity) -> str:
    """Name a user to their browser. Their session keeps it, so a new SECRET_KEY loses no draft."""
    name = salted_hmac("conversation_kit.drafts", identity.payer, algorithm="sha256").hexdigest()
    if request.user.pk != identity.user.pk:  # They signed in through the hook.
        return name
    return str(request.session.setdefault("conversation_kit_storage", name))
