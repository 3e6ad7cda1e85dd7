"""A real server's refusals, and a real model's summaries."""

import pytest
from pydantic_ai import Agent

from conversation_kit import chat
from tests.support.stored import words_of

from . import llama_cpp, local_server
from .conftest import notes, photo

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900)]


def test_a_photo_and_then_more_than_fits(use_agent, user, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    with llama_cpp.serving(context=1024) as url:
        use_agent(Agent(local_server.model(url, 0), model_settings={"max_tokens": 30}))

        chat.ask("t", "Is this broken?", files=[photo()], user=user)
        for number in range(12):
            assert chat.ask("t", f"Question {number}. " + "Tell me about kettles. " * 20).text

    assert notes()[0] == "file_unread lid.png" and "summarized" in notes()
    assert len(words_of(chat.get_messages("t"))) == 26
