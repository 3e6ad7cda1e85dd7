import pytest
from pydantic_ai import Agent

from conversation_kit import chat
from conversation_kit.testing import Script, call
from tests.helpdesk.models import Organization, Ticket
from tests.support import agents, forms


@pytest.fixture
def acme(user, use_agent):
    use_agent(forms.Filling)
    organization = Organization.objects.create(name="acme")
    organization.members.add(user)
    return organization


@pytest.fixture
def ticket(acme):
    return Ticket.objects.create(organization=acme, summary="Printer")


@pytest.fixture
def use_tool(use_agent):
    """Give the assistant this one form tool."""

    def use(tool):
        agent = Agent(agents.model, tools=[tool.as_tool()])
        use_agent(type("Own", (forms.Filling,), {"agent": agent}))

    return use


@pytest.fixture
def propose(user):
    """Let the model call a tool, and return the approval that the run pauses on."""

    def propose(tool, /, **arguments):
        with Script(call(tool, **arguments)):
            [interrupt] = chat.ask("t", "Please", user=user).interrupts
        return interrupt

    return propose


@pytest.fixture
def submit(user):
    """Approve, and return what the model is then told."""

    def submit(interrupt, by=user, **arguments):
        with Script("Done.") as script:
            chat.approve("t", interrupt.id, by=by, arguments=arguments or None)
        return script.results[interrupt.metadata["toolName"]]

    return submit
