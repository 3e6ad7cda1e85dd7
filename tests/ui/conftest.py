import pytest
from pydantic_ai import Agent, ToolReturn

from tests.support import agents, showing


@pytest.fixture(autouse=True)
def _showing(use_agent):
    use_agent(showing.agent)


@pytest.fixture
def tool_showing(use_agent):
    """Give the agent one tool, ``show``, with this metadata."""

    def tool_showing(metadata, text="shown"):
        agent = Agent(agents.model)
        agent.tool_plain(name="show")(lambda: ToolReturn(text, metadata=metadata))
        use_agent(agent)

    return tool_showing
