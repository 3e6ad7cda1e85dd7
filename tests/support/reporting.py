"""Fails a run under Sentry, as set up by the given code and with its defaults. Nothing is sent."""

import sys
from functools import partial
from unittest.mock import patch

import django
import sentry_sdk
from django.test import Client
from pydantic_ai import Agent
from sentry_sdk.transport import Transport

from tests.providers import Call, HttpError, Provider


class Printing(Transport):
    def capture_envelope(self, envelope):
        print(envelope.serialize().decode(errors="replace"))


def fail_a_run(set_up, thread_id):
    words = "-".join(["private", "words"])  # Sentry also sends lines of source.
    offline = {"dsn": "http://unused@127.0.0.1/1", "transport": Printing, "traces_sample_rate": 1}
    with patch.object(sentry_sdk, "init", partial(sentry_sdk.init, **offline)):
        exec(set_up, {"sentry_sdk": sentry_sdk})
    django.setup()
    from tests.accounts.models import Account
    from tests.support import agents

    def look_up(order: str) -> str:
        return words

    client = Client()
    client.force_login(Account.objects.get())
    with Provider("openai-chat") as provider:
        provider.script([words, Call("look_up", {"order": words})], HttpError(400))
        agents.under_test = Agent(provider.model(), tools=[look_up])
        frame = {"threadId": thread_id, "prompt": words}
        list(client.post("/chat/ag-ui/", frame, content_type="application/json").streaming_content)
    sentry_sdk.flush()


if __name__ == "__main__":
    fail_a_run(sys.stdin.read(), "first")
    print("With the defaults:")
    fail_a_run("sentry_sdk.init()", "second")
