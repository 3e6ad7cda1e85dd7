"""A host site that puts the chat into pages of its own."""

from django.conf import settings
from django.contrib.auth import login, logout
from django.contrib.auth.models import Group
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template import engines
from django.urls import path, re_path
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
    "plain": "",
    "react": '<div id="chat"></div><script type="module" src="/assets/app.js"></script>',
}

POLICY = "default-src 'self'; base-uri 'none'; require-trusted-types-for 'script'"


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response.setdefault("Content-Security-Policy", POLICY)
        return response

    return middleware


def host_page(request, name):
    template = engines["django"].from_string(HOST_PAGE.replace("CONTENT", CONTENTS[name]))
    return HttpResponse(template.render({"groups": Group.objects.order_by("pk")}, request))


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
    path("accounts/login/", sign_in),
    path("sign-in/", sign_in),
    path("sign-out/", sign_out),
    re_path(r"^assets/(?P<name>.*)", collected),
    *usual_patterns,
]
