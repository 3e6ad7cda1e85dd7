"""From ratings to a dataset, and asking without a thread."""

import asyncio
from dataclasses import replace

import pytest
from asgiref.sync import sync_to_async
from django.apps import apps
from django.core.files.base import ContentFile
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

from conversation_kit import chat, evals
from conversation_kit.exceptions import Refused, RunFailed
from conversation_kit.history import transcript
from conversation_kit.models import Feedback, Thread
from conversation_kit.testing import Script
from tests.support import agents
from tests.support.agents import call, fail, say, script
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.stored import words_of


def rate_last(thread_id, rating="down", **fields):
    answer = transcript.entries(chat.get_messages(thread_id))[-1]
    Feedback.objects.create(thread_id=thread_id, message_id=answer.id, rating=rating, **fields)


def stored_rows():
    return [m.objects.count() for m in apps.get_app_config("conversation_kit").get_models()]


def shouting(get_response):
    async def middleware(request):
        return await get_response(replace(request, prompt=request.prompt.upper()))

    return middleware


async def test_a_rating_keeps_its_question_and_history_through_later_edits(
    any_store, connect, user
):
    socket = await connect()
    first, second = [(await socket.ask(p))[0]["input"]["messages"][0]["id"] for p in ["A", "B"]]
    await sync_to_async(rate_last)("t", comment="Wrong")
    await socket.ask("", replace=second)
    await sync_to_async(rate_last)("t", "up")
    await socket.ask("Edited", replace=first)

    def found(*args, **kwargs):
        return sync_to_async(lambda: list(evals.ratings(*args, **kwargs)))()

    up, down = await found()

    for rated in [up, down]:
        assert (rated.question.prompt, rated.answer) == ("B", "You said: B")
        assert words_of(rated.question.history) == ["A", "You said: A"]
    assert (down.rating, down.comment, down.question.user) == ("down", "Wrong", user)
    assert await found(rating="up") == [up]
    assert await found(Thread.objects.exclude(pk="t")) == []


def test_forty_rated_answers_run_as_a_dataset_and_leave_nothing(user, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    for number in range(40):
        chat.ask(f"t{number % 4}", script(call("whoami"), say(f"Answer {number}")), user=user)
        rate_last(f"t{number % 4}", "up")
    settings.CONVERSATION_KIT_RATE_LIMIT = 1
    before = stored_rows()
    cases = [Case(inputs=r.question, expected_output=r.answer) for r in evals.ratings()]
    dataset = Dataset(name="liked", cases=cases, evaluators=[EqualsExpected()])

    with asyncio.Runner():  # Or `evaluate_sync` makes a loop, and leaves it open.
        report = dataset.evaluate_sync(lambda question: evals.ask(question).text, progress=False)

    assert (len(report.cases), report.failures, report.averages().assertions) == (40, [], 1)
    assert agents.requests[-1][-1].parts[0].content == user.email
    assert stored_rows() == before


def test_the_model_gets_the_questions_upload(user):
    chat.ask("t", "Read it", files=[ContentFile(b"The notes", name="notes.txt")], user=user)
    rate_last("t")

    with Script("Read.") as model:
        evals.ask(next(evals.ratings()).question)

    assert "The notes" in str(model.requests[0])


def test_hooks_middleware_approvals_and_failures_are_real(user, settings, monkeypatch):
    def ask(prompt):
        return evals.ask(evals.Question(prompt, user=user))

    [interrupt] = ask(script(call("refund", label="a", amount=500))).interrupts
    assert interrupt.metadata["canApprove"] is False
    with pytest.raises(RunFailed) as failure:
        ask(script(fail("The cause")))
    assert str(failure.value.__cause__) == "The cause"
    settings.CONVERSATION_KIT_MIDDLEWARE = [f"{__name__}.shouting"]
    assert ask("quiet").text == "You said: QUIET"
    monkeypatch.setattr(agents.Scripted, "can_chat", lambda self, user: False)
    with pytest.raises(Refused, match="forbidden"):
        ask("Hi")


def tagging(get_response):
    async def middleware(request):
        return await get_response(replace(request, prompt=f"[vip] {request.prompt}"))

    return middleware


async def test_a_rated_question_is_asked_as_it_was(connect, use_agent, settings):
    settings.CONVERSATION_KIT_MIDDLEWARE = [f"{__name__}.tagging"]
    chosen = []

    class Choosing(agents.Scripted):
        def get_model_choices(self, user):
            return {"fast": "Fast", "deep": "Deep"}

        def get_language_model(self, request):
            chosen.append(request.model_choice)

    use_agent(Choosing)
    await (await connect()).ask("Hi", model="deep")
    await sync_to_async(rate_last)("t")
    [rated] = await sync_to_async(lambda: list(evals.ratings()))()

    assert (await evals.aask(rated.question)).text == rated.answer == "You said: [vip] Hi"
    assert chosen == ["deep", "deep"]
