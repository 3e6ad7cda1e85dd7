"""An agent whose results come later, or only once the site has been upgraded."""

from pydantic_ai import Agent, CallDeferred, ModelHTTPError, ToolAnnotations

from tests.accounts.models import ToolRun
from tests.support import agents

agent = Agent(agents.model)
is_upgraded = False


@agent.tool_plain
def count_stock():
    raise CallDeferred


@agent.tool_plain(annotations=ToolAnnotations(destructive=True))
def write_off():
    ToolRun.objects.create(label="written off")
    return "written off"


@agent.tool_plain(annotations=ToolAnnotations(read_only=True))
def ask_supplier():
    if not is_upgraded:
        raise ModelHTTPError(429, "scripted", retry_after=500)
    return "in stock"
