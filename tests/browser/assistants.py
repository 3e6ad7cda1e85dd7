"""Assistants for the host site."""

from django.conf import settings
from pydantic_ai import Agent

from conversation_kit.assistants import Assistant
from tests.providers import openai_chat


class BehindProvider(Assistant):
    """Talks to the stand-in that the test runs."""

    agent = Agent(openai_chat.model(settings.PROVIDER_URL, 0))
