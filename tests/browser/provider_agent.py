"""An agent that talks to the stand-in that the test runs."""

from django.conf import settings
from pydantic_ai import Agent

from tests.providers import local_server, openai_chat

agent = Agent(openai_chat.model(settings.PROVIDER_URL, 0))
local = Agent(local_server.model(settings.PROVIDER_URL, 0), model_settings={"max_tokens": 40})
