"""A host site that puts the chat into pages of its own."""

from django.conf import settings
from django.contrib.auth import login
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template import engines
from django.urls import path, re_path
from django.views.static import serve

from tests.accounts.models import Account
from tests.urls import urlpatterns as usual_patterns

HOST_PAGE = """{% load conversation_kit %}<!DOCTYPE html>
<html lang="en"><title>Host</title><link rel="icon" href="data:,">
<main><h1>Host</h1>{% conversation_chat mode=mode title="Support" %}</main></html>"""

POLICY = "default-src 'self'; base-uri 'none'; require-trusted-types-for 'script'"


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response.setdefault("Content-Security-Policy", POLICY)
        return response

    return middleware


def host_page(request, mode):
    return HttpResponse(engines["django"].from_string(HOST_PAGE).render({"mode": mode}, request))


def sign_in(request):
    login(request, Account.objects.get(email="customer@example.com"))
    return redirect("conversation_kit:chat")


def collected(request, name):
    return serve(request, name, settings.STATIC_ROOT)


urlpatterns = [
    path("host/<mode>/", host_page),
    path("sign-in/", sign_in),
    re_path(r"^assets/(?P<name>.*)", collected),
    *usual_patterns,
]
