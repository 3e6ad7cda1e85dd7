"""An agent that says when it is imported, and whether a full collection would walk it."""

import gc

from pydantic_ai import Agent

from tests.support.agents import model

agent = Agent(model)
print("The agent is imported.")


@agent.tool_plain
def is_walked() -> bool:
    return any(found is agent for found in gc.get_objects())
