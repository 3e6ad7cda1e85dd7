"""Whatever people do to a thread, and however its runs end, the thread is sound."""

import asyncio
import json
import os
import random
import re
from contextlib import ExitStack, suppress

import pytest
from django.core.files.base import ContentFile

from conversation_kit import chat
from conversation_kit.agent.model_requests import MAX_TRIES
from conversation_kit.agent.summaries import MAX_PIECES
from conversation_kit.exceptions import RunFailed
from conversation_kit.history import endings, paging
from conversation_kit.models import Run
from conversation_kit.runs import retries
from tests.faults.screen import Screen
from tests.support import samples
from tests.support.crashes import crash
from tests.support.sockets import text_of
from tests.support.stored import parts_of, stored_messages

from . import PROVIDERS, At, Call, Drop, End, Finish, Hold, HttpError, Provider, Search, Think
from .conftest import photo, shop_agent

SEEDS = range(int(os.environ.get("SEQUENCES", "6")))
MOVES = 10
#: The refusals that the kit cannot foresee.
ABOUT_CONTENT = re.compile("context|too long|more room|vision|Only text|system message")


class Player:
    """Makes random moves on one socket, and keeps what that socket has been shown."""

    def __init__(self, seed, socket, hub):
        self.chance, self.socket, self.hub = random.Random(seed), socket, hub
        self.screen, self.last, self.orders = Screen(socket.thread), None, 0

    def reply(self):
        self.orders += 1
        thought = self.chance.choice([[], [Think("So, "), Think("well.")]])
        words = self.chance.choice([[], ["\n\n"], ["Some ", "words"], ["Some ", "words"]])
        calls = [Call("look_up"), Call("refund", {"order": f"A-{self.orders}"})]
        return [*thought, *words, *self.chance.sample(calls, self.chance.choice([0, 1, 1, 2]))]

    def request(self):
        questions = [key for key, (role, _) in self.screen.messages.items() if role == "user"]
        move = self.chance.choice(["ask", "ask", "edit", "regenerate"]) if questions else "ask"
        frame = {"retry": self.chance.random() < 0.3}
        if self.screen.interrupts and self.chance.random() < 0.8:
            payload = {"approved": self.chance.random() < 0.7}
            key = self.screen.interrupts[0]["id"]
            return frame | {
                "resume": [{"interruptId": key, "status": "resolved", "payload": payload}]
            }
        if move != "ask":
            frame["replace"] = self.chance.choice([*questions, questions[-1], questions[-1]])
        return frame if move == "regenerate" else frame | {"prompt": f"Question {self.orders}"}

    async def move(self, provider):
        hold, at = Hold(), self.chance.randrange(14)
        endings = [[], [], [At(at, hold)], [At(at, hold)], [At(at, Drop())], [At(at, End())]]
        ending = self.chance.choice([*endings, [Finish("length")], None])
        last = (
            HttpError(self.chance.choice([400, 500])) if ending is None else self.reply() + ending
        )
        provider.replies.clear()
        provider.script(*[[Think(), Call("look_up")]] * self.chance.randrange(2), last)
        how = self.chance.choice(["stop", "crash", "crash unsaved"])
        await self.socket.send(frame := self.request())
        print(provider.name, frame, list(provider.replies), how)
        cutting = asyncio.create_task(self.cut(hold, how))
        while True:
            self.screen.show(*(frames := await self.socket.until()))
            self.last = frames[-1]
            assert self.last["type"] != "refused", self.last
            if not self.last.get("willRetry"):
                break
        cutting.cancel()

    async def cut(self, hold, how):
        await hold.reached()
        await asyncio.sleep(0.02)
        if how == "stop":
            await self.socket.send({"type": "stop"})
        else:
            await crash(self.hub, checkpoint=how == "crash")

    async def check_against(self, reloaded):
        expected = Screen(reloaded)
        while (self.screen.messages, self.screen.interrupts) != (
            expected.messages,
            expected.interrupts,
        ):
            try:
                self.screen.show(await self.socket.receive(timeout=5))
            except TimeoutError:
                assert self.screen.messages == expected.messages
                assert self.screen.interrupts == expected.interrupts
        newest, run = reloaded["messages"][-1], await Run.objects.alatest("pk")
        if newest["id"].startswith(str(run.key)):
            marks = newest.get("metadata", {})
            cause = marks.get("cause") or endings.USUAL_CAUSES.get(marks.get("ending"))
            assert cause == self.last.get("code")


@pytest.mark.parametrize("seed", SEEDS)
async def test_any_sequence(seed, connect, hub, use_agent, ran, settings, monkeypatch):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0)
    monkeypatch.setattr(paging, "PAGE_ENTRIES", 1000)  # So that a reload shows the whole thread.
    player = Player(seed, await connect(), hub)
    with ExitStack() as stack:
        providers = [stack.enter_context(Provider(name)) for name in PROVIDERS]
        agents = {provider: shop_agent(provider.model(), ran) for provider in providers}
        provider = providers[seed % len(providers)]
        for _ in range(MOVES):
            if player.chance.random() < 0.2:
                provider = player.chance.choice(providers)
            use_agent(agents[provider])
            await player.move(provider)

            await player.check_against((reloaded := await connect()).thread)
            await reloaded.close()
            assert all(map(ABOUT_CONTENT.search, provider.refusals)), provider.refusals
            results = [
                str(part.content) for part in parts_of(await stored_messages(), "tool-return")
            ]
            refunds = [f"refunded {order}" for order in ran if order != "look_up"]
            assert sorted(r for r in results if r.startswith("refunded")) == sorted(set(refunds))
            assert len(refunds) == len(set(refunds))

        for provider in providers:
            use_agent(agents[provider])
            provider.replies.clear()
            assert text_of(await player.socket.ask("And now?")) == "Hello there", provider.refusals


def filtering(request):
    """Refuses a word wherever it is, and otherwise answers. A summary keeps nothing."""
    return HttpError(400) if "poison" in json.dumps(request) else ["Hello", " there"]


@pytest.mark.parametrize("seed", SEEDS)
async def test_whatever_happened_any_model_answers_the_next_prompt(
    seed, hub, user, use_agent, ran, settings
):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    chance = random.Random(seed)
    files = {"photo": photo, "pdf": lambda: ContentFile(samples.pdf(["Terms"]), "terms.pdf")}
    prompts = {"poison": "poison", "long": "word " * 600, "too long": "word " * 5000}
    replies = {
        "outage": [HttpError(500)] * 9,
        "blank": [[Think(), "\n"]] * 2,
        "only thinks": [[Think()]],
        "filtered": [[Think(), "poison", Finish("content_filter")]],
        "says poison": [["poison"]],
        "huge result": [[Think(), Call("look_up", {"words": 9000})]],
        "same id": [[Call("look_up", id="same")]] * 2,
        "same id at once": [[Call("look_up", id="same")] * 2],
        "pauses": [[Think(), Call("look_up"), Call("refund", {"order": "A-1"})]],
        "cut search": [[Think(), Search(), "So", End()]],
        "cut call": [[Think(), Call("look_up", {"words": 2}, midway=Drop())]],
    }
    with ExitStack() as stack:
        providers = [stack.enter_context(Provider(name)) for name in PROVIDERS]
        agents = {provider: shop_agent(provider.model(), ran) for provider in providers}

        def pick():
            use_agent(agents[provider := chance.choice(providers)])
            provider.reset()
            provider.default, provider.counts_tokens = filtering, True
            provider.limits.context = chance.choice([1500, 4000, 100_000])
            return provider

        for _ in range(4):
            for event in chance.choices([*files, *prompts, *replies, "post"], k=2):
                provider = pick()
                print(provider.name, provider.limits.context, event)
                provider.script(*replies.get(event, []))
                attached = [files[event]()] if event in files else []
                with suppress(RunFailed):
                    if event == "post":
                        await chat.apost("t", "Shipped.", user=user)
                    else:
                        await chat.aask("t", prompts.get(event, event), files=attached, user=user)
            before, provider = await stored_messages(), pick()
            print(provider.name, provider.limits.context, "has to answer")

            assert (await chat.aask("t", "And now?", user=user)).text == "Hello there"

            assert (await stored_messages())[: len(before)] == before
            assert len(provider.requests) <= 3 + MAX_TRIES + 2 * MAX_PIECES
            broken = [rule for rule in provider.refusals if not ABOUT_CONTENT.search(rule)]
            assert not broken
