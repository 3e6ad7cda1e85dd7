"""An agent that says when it is imported."""

from pydantic_ai import Agent

from tests.support.agents import model

agent = Agent(model)
print("The agent is imported.")
