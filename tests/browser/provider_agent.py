"""An agent that talks to the stand-in that the test runs."""

from django.conf import settings
from pydantic_ai import Agent

from tests.providers import openai_chat

agent = Agent(openai_chat.model(settings.PROVIDER_URL, 0))
