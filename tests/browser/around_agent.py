"""An assistant that knows the page around it, and acts on it."""

from ag_ui.core import CustomEvent
from django.contrib.auth.models import Group
from pydantic_ai import Agent, RunContext, ToolReturn

from conversation_kit.assistants import Assistant
from conversation_kit.ui import Changed
from tests.support import agents

agent = Agent(agents.model, deps_type=dict)


@agent.tool
def look(ctx: RunContext[dict]) -> dict:
    return ctx.deps


@agent.tool_plain
def add_group(name: str) -> ToolReturn:
    return ToolReturn("added", metadata=[Changed(Group.objects.create(name=name))])


@agent.tool_plain
def point_to(url: str) -> ToolReturn:
    return ToolReturn("pointed", metadata=[CustomEvent(name="go", value=url)])


class Around(Assistant):
    agent = agent
    accept_client_context = accept_client_tools = True

    def get_deps(self, request):
        return {item.description: item.value for item in request.context}
