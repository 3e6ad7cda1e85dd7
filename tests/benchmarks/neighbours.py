"""What a neighbour has the site do, in the isolation benchmark's server."""

import time

from django.http import HttpResponse
from django.urls import path
from pydantic_ai import Agent
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from conversation_kit.assistants import Assistant
from tests.accounts.models import Account
from tests.urls import urlpatterns as usual_patterns

from . import model


def query_and_wait(seconds: float) -> None:
    Account.objects.exists()
    time.sleep(seconds)


def slow_view(request, seconds):
    query_and_wait(seconds)
    return HttpResponse()


def authenticate(request):
    """Finds nobody, as for any request without a token, so that the session is asked next."""
    return Account.objects.filter(email=request.headers.get("X-User", "")).first()


class Hooked(Assistant):
    """The benchmarks' agent, behind a hook that uses the database."""

    agent = model.agent

    def can_chat(self, user):
        return Account.objects.filter(pk=user.pk).exists()


async def call_tools(messages, info):
    """The prompt is the arguments of 24 calls."""
    if len(messages) > 1:
        yield "Done."
    else:
        for index in range(24):
            yield {index: DeltaToolCall("query_and_wait", messages[0].parts[-1].content)}


with_tools = Agent(FunctionModel(stream_function=call_tools), tools=[query_and_wait])
urlpatterns = [path("slow/<int:seconds>", slow_view), *usual_patterns]
