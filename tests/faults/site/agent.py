"""The scripted agent, with a step that holds an answer until the test lets it go on."""

import asyncio
from pathlib import Path

from pydantic_ai import Agent, Tool
from pydantic_ai.models.function import FunctionModel

from tests.support import agents


class Gate:
    """A file, so that it works across processes."""

    def __init__(self, path):
        self.path = path
        self.step = agents.say(f"gate:{path}")

    def open(self):
        self.path.touch()


async def follow_script(messages, info):
    async for item in agents.follow_script(messages, info):
        if isinstance(item, str) and item.startswith("gate:"):
            while not Path(item.removeprefix("gate:")).exists():
                await asyncio.sleep(0.02)
        else:
            yield item


agent = Agent(
    FunctionModel(stream_function=follow_script, model_name="scripted"),
    tools=[agents.record, Tool(agents.refund, requires_approval=True)],
)
