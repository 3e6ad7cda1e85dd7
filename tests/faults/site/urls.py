"""Lets a test sign in, delete, and see what is stored."""

from asgiref.sync import async_to_sync
from django.contrib.auth import login
from django.db import transaction
from django.db.models import Q
from django.http import JsonResponse
from django.urls import path

from conversation_kit import chat
from conversation_kit.exceptions import Refused
from conversation_kit.models import Approval, ArchivedTurn, PendingWork, Run, Thread
from conversation_kit.stores import get_store
from tests.accounts.models import Account, ToolRun
from tests.urls import urlpatterns as usual_patterns


def sign_in(request, name):
    login(request, Account.objects.get_or_create(email=f"{name}@example.com")[0])
    return JsonResponse({"session": request.session.session_key})


def stored(request, thread_id):
    runs, archived, approvals, waiting = (
        model.objects.using("default").filter(thread=thread_id).order_by("pk")
        for model in [Run, ArchivedTurn, Approval, PendingWork]
    )
    tool_runs = ToolRun.objects.filter(label__startswith=f"{thread_id}/")
    return JsonResponse(
        {
            "exists": Thread.objects.using("default").filter(pk=thread_id).exists(),
            "runs": list(runs.values()),
            "waiting": list(waiting.values_list("client_id", flat=True)),
            "conversation": async_to_sync(get_store().load)(thread_id),
            "archived": list(archived.values_list("reason", "messages")),
            "approvals": list(approvals.values()),
            "tool_runs": list(tool_runs.values_list("label", flat=True)),
        }
    )


def busy(request, thread_id):
    unanswered = Q(runs__live=True) | Q(pending_work__isnull=False)
    return JsonResponse(
        {"busy": Thread.objects.using("default").filter(unanswered, pk=thread_id).exists()}
    )


@transaction.atomic
def submit(request, thread_id):
    try:
        chat.submit(thread_id, request.GET["prompt"], run_id=request.GET["run_id"])
    except Refused as refusal:
        if refusal.code != "duplicate":
            raise
    transaction.set_rollback("roll_back" in request.GET)
    return JsonResponse({})


def _staff():
    return Account.objects.db_manager("default").get_or_create(email="staff@example.com")[0]


def post(request, thread_id):
    text, by = request.GET["text"], _staff() if "by_staff" in request.GET else None
    chat.post(thread_id, text, by=by, post_id=text.removeprefix("Post "))
    return JsonResponse({})


def take_over(request, thread_id):
    chat.take_over(thread_id, by=_staff())
    return JsonResponse({})


def hand_back(request, thread_id):
    chat.hand_back(thread_id)
    return JsonResponse({})


def delete_thread(request, thread_id):
    return JsonResponse({"rows": Thread.objects.filter(pk=thread_id).delete()[0]})


def delete_owner(request, thread_id):
    return JsonResponse({"rows": Thread.objects.get(pk=thread_id).owner.delete()[0]})


urlpatterns = [
    path("sign-in/<name>", sign_in),
    path("stored/<thread_id>", stored),
    path("busy/<thread_id>", busy),
    path("submit/<thread_id>", submit),
    path("post/<thread_id>", post),
    path("take-over/<thread_id>", take_over),
    path("hand-back/<thread_id>", hand_back),
    path("delete-thread/<thread_id>", delete_thread),
    path("delete-owner/<thread_id>", delete_owner),
    *usual_patterns,
]
