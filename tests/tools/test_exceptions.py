"""Django's exceptions fail the call, and not the run."""

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404
from pydantic_ai import Agent
from pydantic_ai.capabilities import Hooks

from conversation_kit import chat
from conversation_kit.history import transcript
from conversation_kit.testing import Script, call
from tests.helpdesk.models import Ticket


def result_of(error, user, use_agent, **options):
    agent = Agent(**options)

    @agent.tool_plain
    def act():
        raise error

    use_agent(agent)
    with Script(call("act"), "Sorry."):
        assert chat.ask("t", "Please", user=user).output == "Sorry."
    result = transcript.entries(chat.get_messages("t"))[2]
    return result.outcome, result.text


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (ValidationError("At most %(n)d.", params={"n": 3}), "At most 3."),
        (ValidationError({"day": ["No.", "Never."], "__all__": "Late."}), "day: No. Never.\nLate."),
        (PermissionDenied("secret"), "The user is not allowed to do this."),
        (Ticket.DoesNotExist("secret"), "That was not found."),
        (Http404("secret"), "That was not found."),
    ],
)
def test_only_a_validation_errors_words_are_passed_on(user, use_agent, error, told):
    assert result_of(error, user, use_agent) == ("failed", told)


def test_the_sites_own_handler_comes_first(user, use_agent):
    hooks = Hooks(tool_execute_error=lambda ctx, **_: "Handled.")

    assert result_of(Http404(), user, use_agent, capabilities=[hooks]) == ("success", "Handled.")
