"""A host site that puts the chat into pages of its own."""

from django.conf import settings
from django.contrib.auth import login, logout
from django.contrib.auth.models import Group
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template import engines
from django.urls import path, re_path
from django.utils.html import escape
from django.views.static import serve

from tests.accounts.models import Account
from tests.urls import urlpatterns as usual_patterns

HOST_PAGE = """{% load conversation_kit %}<!DOCTYPE html>
<html lang="en"><title>Host</title><link rel="icon" href="data:,">
<main><h1>Host</h1><a href="?page=2">Next page</a> CONTENT</main></html>"""

CONTENTS = {
    "inline": '{% conversation_chat title="Support" %}',
    "corner": '{% conversation_chat mode="corner" title="Support" %}',
    "several": 2 * "{% conversation_chat %}" + '{% conversation_chat agent="sales" %}',
    "given": '{% conversation_chat thread="t" %}',
    "groups": "{% for group in groups %}{% conversation_chat subject=group %}{% endfor %}",
    "htmx": """<script src="/assets/htmx.js"></script>
        <a href="?page=3" hx-boost="true">Boosted</a>
        <p id="names" hx-get="/names/" hx-trigger="conversation-change from:body">Unchanged</p>
        {% conversation_chat mode="dock" context=shared %}
        <script src="/assets/page.js"></script>""",
    "plain": "",
    "react": '<div id="chat"></div><script type="module" src="/assets/app.js"></script>',
}

# Django's admin loads jQuery, which Trusted Types forbid.
ADMIN_POLICY = "default-src 'self'; base-uri 'none'"
POLICY = f"{ADMIN_POLICY}; require-trusted-types-for 'script'"


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        policy = ADMIN_POLICY if request.path.startswith("/admin/") else POLICY
        response.setdefault("Content-Security-Policy", policy)
        return response

    return middleware


def host_page(request, name):
    template = engines["django"].from_string(HOST_PAGE.replace("CONTENT", CONTENTS[name]))
    values = {"groups": Group.objects.order_by("pk"), "shared": request.GET.dict()}
    return HttpResponse(template.render(values, request))


def names(request):
    return HttpResponse(escape(", ".join(Group.objects.values_list("name", flat=True))))


def sign_in(request):
    login(request, Account.objects.get(email=f"{request.GET.get('as', 'customer')}@example.com"))
    return redirect(request.GET.get("next", "conversation_kit:chat"))


def sign_out(request):
    logout(request)
    return redirect("/host/plain/")


def collected(request, name):
    return serve(request, name, settings.STATIC_ROOT)


urlpatterns = [
    path("host/<name>/", host_page),
    path("names/", names),
    path("accounts/login/", sign_in),
    path("sign-in/", sign_in),
    path("sign-out/", sign_out),
    re_path(r"^assets/(?P<name>.*)", collected),
    *usual_patterns,
]
