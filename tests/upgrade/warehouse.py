"""An agent whose tool's result comes later."""

from pydantic_ai import Agent, CallDeferred

from tests.support import agents

agent = Agent(agents.model)


@agent.tool_plain
def count_stock():
    raise CallDeferred
