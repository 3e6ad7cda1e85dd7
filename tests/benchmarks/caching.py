"""How much of each request a provider could take from its cache."""

import json
import os

from asgiref.sync import sync_to_async
from django.core.files.base import ContentFile
from django.test import override_settings
from pydantic_ai import Agent

from conversation_kit import chat
from conversation_kit.assistants import Assistant
from tests.providers import Provider
from tests.providers.prompt_cache import READ_PRICE, WRITE_PRICE

from .model import SYSTEM_PROMPT, tokens

WINDOW = 10


class Stepped(Assistant):
    """The measure gives it its agent and its step."""

    history_window = WINDOW


class Plain(Assistant):
    """Everything is as by default. The measure gives it its agent."""


async def caching(bench):
    """The input that repeats the start of the request before it, past a window of 10 turns"""
    agents = {"default": f"{__name__}.Stepped"}
    with (
        Provider("anthropic") as provider,
        override_settings(CONVERSATION_KIT_AGENTS=agents, MEDIA_ROOT=bench.folder),
    ):
        Stepped.agent = Agent(provider.model(), system_prompt=SYSTEM_PROMPT)
        for with_files, Stepped.history_step in [(False, 1), (False, 5), (True, 1), (True, 5)]:
            provider.reset()
            provider.default = ["".join(tokens(250))]
            await sync_to_async(_chat)(
                bench.new_thread(), WINDOW + 1 + bench.size(30, 1), with_files
            )
            texts = [json.dumps([body["system"], body["messages"]]) for body in provider.requests]
            pairs = list(zip(texts[WINDOW:], texts[WINDOW + 1 :], strict=False))
            repeated = sum(len(os.path.commonprefix(pair)) for pair in pairs)  # noqa: RUF071
            share = repeated / sum(len(text) for _, text in pairs)
            kind = "a file with every third prompt" if with_files else "words only"
            yield f"step {Stepped.history_step}, {kind}: {share:.0%}"


async def price(bench):
    """The input of a chat of 100 turns on Anthropic, in tokens weighted by their price"""
    turns, totals = bench.size(100, 3), {}
    agents = {"default": f"{__name__}.Plain"}
    with Provider("anthropic") as provider, override_settings(CONVERSATION_KIT_AGENTS=agents):
        Plain.agent = Agent(provider.model(), system_prompt=SYSTEM_PROMPT)
        for name in ["textbook", "kit"]:
            provider.reset()
            provider.default, provider.counts_tokens = ["".join(tokens(250))], True
            if name == "kit":
                await sync_to_async(_chat)(bench.new_thread(), turns, with_files=False)
            else:
                await _textbook_chat(Plain.agent, turns)
            totals[name] = sum(map(_weighted, provider.usages))
            yield f"{name}: {totals[name]:,.0f}, {totals[name] / totals['textbook']:.2f}×"


def _weighted(usage):
    plain = usage.input - usage.cache_read - usage.cache_written
    return plain + READ_PRICE * usage.cache_read + WRITE_PRICE * usage.cache_written


async def _textbook_chat(agent, turns):
    """The requests that the textbook consumer makes, without its socket."""
    history = None
    for turn in range(turns):
        async with agent.run_stream_events(_prompt(turn), message_history=history) as events:
            *_, last = [event async for event in events]
        history = last.result.all_messages()


def _prompt(turn):
    return f"{turn}: {''.join(tokens(30))}"


def _chat(thread, turns, with_files):
    for turn in range(turns):
        notes = ContentFile(f"{turn}: {''.join(tokens(1000))}".encode(), f"notes-{turn}.txt")
        files = [notes] if with_files and turn % 3 == 0 else []
        chat.ask(str(thread), _prompt(turn), files=files)
