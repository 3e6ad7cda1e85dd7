"""``screen_input`` and ``screen_output``: what they take out is stored nowhere."""

import base64
import json
from pathlib import Path

import pytest
from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.files.base import ContentFile
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.capabilities import Hooks
from pydantic_ai.messages import (
    ModelResponse,
    PartDeltaEvent,
    PartEndEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from conversation_kit import chat, history
from conversation_kit.agent.screening import Paragraphs, Screening
from conversation_kit.exceptions import Refused, RunFailed
from conversation_kit.middleware import screening
from conversation_kit.models import Attachment, Run, Thread
from tests.support import agents, samples
from tests.support.agents import Scripted, call, hold, say, script
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.http import turn as full_form
from tests.support.sockets import text_of
from tests.support.staffing import command, signed_in, turn
from tests.support.stored import eventually, stored_messages, words_of

SECRET = "4111zq"
seen = []


def masked(text):
    if "forbidden" in text:
        raise Refused("moderated", "Not here.")
    if "broken" in text:
        raise RuntimeError("The service is down.")
    return None if "nothing" in text else text.replace(SECRET, "****")


class Screened(Scripted):
    accept_client_tools = accept_client_context = accept_client_state = True

    def screen_input(self, request, text, kind):
        assert request.user.email
        seen.extend([kind] * (SECRET in text))
        return masked(text)

    def get_deps(self, request):
        seen.extend([str([request.context, request.state, request.tools])] * bool(request.context))


@pytest.fixture(autouse=True)
def _screened(use_agent):
    seen.clear()
    use_agent(Screened)


def places_with_the_secret():
    """Every column, every file but an upload's original, and all that the model was sent."""
    found = ["model"] * (SECRET in str(agents.requests))
    for model in apps.get_app_config("conversation_kit").get_models():
        found += [
            name for row in model.objects.values() for name in row if SECRET in str(row[name])
        ]
    originals = {str(settings.MEDIA_ROOT / upload.file.name) for upload in Attachment.objects.all()}
    folder = settings.MEDIA_ROOT
    files = (path for path in folder.rglob("*") if path.is_file() and str(path) not in originals)
    return found + [path.name for path in files if SECRET.encode() in path.read_bytes()]


async def stored_anywhere():
    return await sync_to_async(places_with_the_secret)()


async def test_a_prompt_a_seed_and_what_waits_are_screened(connect, gate):
    socket, seed = await connect(), json.loads(history.dump(turn([f"A {SECRET}"], f"B {SECRET}")))

    await socket.send({"prompt": script(say(f"C {SECRET}"), hold(gate)), "history": seed})
    await socket.send({"prompt": f"D {SECRET}", "ifBusy": "queue"})
    await socket.until("queued")
    await chat.asubmit("t", f"E {SECRET}")

    assert await stored_anywhere() == []
    gate.touch()
    await eventually(lambda: Run.objects.filter(status="finished").count() == 3)
    assert words_of(await stored_messages())[-2] == "E ****"
    assert sorted(seen) == ["history"] * 2 + ["prompt"] * 3
    assert await stored_anywhere() == []


@pytest.mark.parametrize(
    ("payload", "kind"),
    [
        ({"approved": False, "reason": SECRET}, "reason"),
        ({"approved": True, "editedArgs": {"label": SECRET}}, "arguments"),
    ],
)
async def test_an_answer_to_an_approval_is_screened(connect, payload, kind):
    socket = await connect()
    asked = await socket.ask(script(call("refund", label="a")))

    frames = await socket.answer(asked[-1]["outcome"]["interrupts"][0], **payload)

    assert (text_of(frames), seen, await stored_anywhere()) == ("Done.", [kind], [])
    assert "****" in str(agents.requests[-1])


async def test_the_names_of_edited_arguments_are_screened(connect):
    socket = await connect()
    asked = await socket.ask(script(call("refund", label="a")))
    edited = {"label": "a", SECRET: "b"}

    await socket.answer(asked[-1]["outcome"]["interrupts"][0], approved=True, editedArgs=edited)

    assert (seen, await stored_anywhere()) == (["arguments"], [])


async def test_a_request_over_the_rate_limit_never_reaches_the_hook(connect, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = 1
    socket, codes = await connect(), []
    await socket.send({"prompt": "Hello", "runId": "first"})
    await socket.until()

    for run_id in ["second", "first"]:
        await socket.send({"prompt": SECRET, "runId": run_id})
        codes.append((await socket.until())[-1]["code"])

    assert (codes, seen) == (["rate_limited", "duplicate"], [])


async def test_a_front_ends_context_state_tools_and_results_are_screened(connect):
    socket = await connect()
    tool = {"name": "pick", "description": f"A {SECRET}", "parameters": {"title": f"B {SECRET}"}}
    context = [{"description": f"C {SECRET}", "value": f"D {SECRET}"}]
    sent = {"tools": [tool], "context": context, "state": {f"E {SECRET}": [f"F {SECRET}", 1]}}

    await socket.send(full_form(script(call("pick")), **sent))
    [pending] = (await socket.until())[-1]["outcome"]["pendingToolCallIds"]
    *kinds, given = seen
    assert (kinds, given.count("****"), SECRET in given) == (["context"] * 6, 6, False)

    seen.clear()
    result = {"id": "r", "role": "tool", "toolCallId": pending, "content": SECRET}
    await socket.send(full_form("", messages=[result]))
    assert (text_of(await socket.until()), seen) == ("Done.", ["result"])
    assert await stored_anywhere() == []


def files():
    text = f"Café for {SECRET}, and déjà vu for the others."
    return [
        ContentFile(text.encode(), name=f"{SECRET}.txt"),
        ContentFile(f"{text} Again.".encode("utf-16"), name="wide.txt"),
        ContentFile(samples.pdf([f"Paid with {SECRET}"]), name="receipt.pdf"),
    ]


def test_only_an_uploads_original_keeps_what_was_taken_out(user, tmp_path):
    chat.ask("t", "Read these", files=files(), user=user)
    chat.ask("t", "Again")

    assert (seen, places_with_the_secret()) == (["file"] * 4, [])
    assert str(agents.requests[-1]).count("for ****") == 2
    assert "Paid with ****" in str(agents.requests[-1])
    with Attachment.objects.get(name="****.txt").file.open() as original:
        assert SECRET.encode() in original.read()

    command("export_threads", "--output", export := tmp_path / "export.jsonl")
    Thread.objects.all().delete()
    command("import_threads", export)
    chat.ask("t", "After an import")
    assert (str(agents.requests[-1]).count("for ****"), places_with_the_secret()) == (2, [])


async def test_an_upload_that_is_not_sent_yet_has_only_its_original(connect, user, settings):
    settings.CONVERSATION_KIT_MAX_SENT_PAGES = 0  # So that the PDF goes as its text.
    latin = f"{SECRET} Grüße aus Köln, für Müller und Söhne. ".encode("latin-1") * 5

    def upload(name, data):
        client = signed_in(user)
        about = client.post(f"/chat/attachments/?name={name}", data, "application/octet-stream")
        assert about.json()["notes"]
        assert client.get(about.json()["url"], {"preview": 1}).status_code == 404
        return about.json()["id"]

    sent = {"a.txt": latin, "b.pdf": samples.pdf([f"Paid with {SECRET}"])}
    ids = [await sync_to_async(upload)(name, data) for name, data in sent.items()]
    assert await stored_anywhere() == []

    await (await connect()).ask("Read", attachments=ids)

    told = str(agents.requests[-1])
    assert all(words in told for words in ["**** Grüße", "was guessed", "Paid with ****"])
    assert await stored_anywhere() == []


def test_an_older_file_is_left_out_while_the_hook_fails(user, use_agent, monkeypatch):
    use_agent(Scripted)
    chat.ask("t", "Read", files=[ContentFile(f"Card {SECRET}", name="a.txt")], user=user)
    use_agent(Screened)

    with monkeypatch.context() as patch:
        patch.setattr(
            Screened, "screen_input", lambda _, request, text, kind: kind != "file" and text
        )
        chat.ask("t", "Again")
    assert "Card" not in str(agents.requests[-1])

    chat.ask("t", "Once more")
    assert "Card ****" in str(agents.requests[-1])


async def test_a_file_stays_screened_if_sending_it_again_is_refused(connect, user, monkeypatch):
    await chat.aask("t", "Read", files=[ContentFile(f"Card {SECRET}", name="a.txt")], user=user)
    socket, upload = await connect(), await Attachment.objects.aget()

    with monkeypatch.context() as patch:
        patch.setattr(
            Screened, "screen_input", lambda _, request, text, kind: kind != "file" and text
        )
        await socket.send({"prompt": "Once more", "attachments": [str(upload.pk)]})
        assert (await socket.until())[-1]["code"] == "unavailable"
    await chat.aask("t", "Again")

    assert ("Card ****" in str(agents.requests[-1]), await stored_anywhere()) == (True, [])


async def test_a_file_inside_a_message_is_screened(connect):
    data = base64.b64encode(f"Card {SECRET}".encode()).decode()
    file = {"type": "document", "source": {"type": "data", "value": data, "mimeType": "text/plain"}}
    link = {
        "type": "image",
        "source": {"type": "url", "value": f"https://example.com/{SECRET}.png"},
    }
    socket = await connect()

    await socket.send(full_form([{"type": "text", "text": "Read"}, file, link]))
    await socket.until()

    assert (seen, await stored_anywhere()) == (["file"] * 2, [])
    assert (await stored_messages())[0].parts[-1].content[1].data == b"Card ****"


def test_a_title_and_a_comment_are_screened(user):
    chat.ask("t", "Hi", user=user)
    client, answer = signed_in(user), chat.get_transcript("t")["entries"][-1]["id"]
    rating = {"rating": "down", "comment": SECRET}

    client.patch("/chat/threads/t/", {"title": SECRET}, "application/json")
    client.put(f"/chat/threads/t/messages/{answer}/feedback/", rating, "application/json")

    assert (seen, places_with_the_secret()) == (["prompt", "reason"], [])
    assert (Thread.objects.get().title, Thread.objects.get().feedback.get().comment) == (
        "****",
    ) * 2


@pytest.mark.parametrize(
    ("word", "code"),
    [("forbidden", "moderated"), ("broken", "unavailable"), ("nothing", "unavailable")],
)
def test_a_hook_that_refuses_or_fails_leaves_nothing(user, word, code):
    text = f"{word} {SECRET}"
    for send in [
        lambda: chat.ask("t", text, user=user),
        lambda: chat.submit("t", text, user=user),
        lambda: chat.ask("t", "Hi", files=[ContentFile(text.encode("utf-16"), "a.txt")], user=user),
    ]:
        with pytest.raises(Refused) as refusal:
            send()
        assert refusal.value.code == code
    assert (Thread.objects.exists(), places_with_the_secret()) == (False, [])


async def test_a_request_cannot_call_the_hook_without_end(connect):
    socket = await connect()

    await socket.send(full_form("Hi", state=[str(n) for n in range(screening.MAX_TEXTS + 1)]))

    assert (await socket.until())[-1]["code"] == "too_large"


def writing(*chunks, **options):
    """An assistant that screens what a model writes in these chunks."""

    async def write(messages, info):
        for chunk in chunks:
            if isinstance(chunk, Path):
                await eventually(chunk.exists)
            else:
                yield chunk

    class Writing(Scripted):
        agent = Agent(FunctionModel(stream_function=write), **options)

        async def screen_output(self, request, text):
            seen.append(text)
            return masked(text)

    return Writing


@pytest.mark.parametrize("ending", ["finish", "stop"])
async def test_each_paragraph_is_screened_once_and_then_shown(connect, use_agent, gate, ending):
    thought = {0: DeltaThinkingPart(content=f"Hm {SECRET}", signature="signed")}
    use_agent(writing(thought, "One 41", "11zq\n", "\n  Two 41", "11zq", gate, "."))
    socket = await connect()

    await socket.send({"prompt": "Hi"})
    frames = await socket.until("TEXT_MESSAGE_CONTENT")
    assert text_of(frames) == "One ****\n\n"
    gate.touch() if ending == "finish" else await socket.send({"type": "stop"})
    frames += await socket.until()

    rest = ["  Two ****."] * (ending == "finish")
    assert (
        text_of(frames) == words_of(await stored_messages())[1] == "".join(["One ****\n\n", *rest])
    )
    assert seen == [f"Hm {SECRET}", f"One {SECRET}", *[f"Two {SECRET}."] * len(rest)]
    assert (SECRET in str(frames), await stored_anywhere()) == (False, [])
    assert await socket.quiet()


@pytest.mark.parametrize(
    ("word", "code"),
    [("forbidden", "content_filter"), ("broken", "agent_error"), ("nothing", "agent_error")],
)
def test_an_output_that_is_refused_ends_with_what_had_passed(user, use_agent, word, code):
    use_agent(writing("Fine.\n\n", f"{word} {SECRET}\n\n", f"More {SECRET}"))

    with pytest.raises(RunFailed) as failure:
        chat.ask("t", "Hi", user=user)

    assert (failure.value.code, places_with_the_secret()) == (code, [])
    assert chat.get_messages("t")[-1].text == "Fine.\n\n"


class Reply(BaseModel):
    lines: list[str]


def hand_on(topic: str) -> str:
    return f"Another model says {SECRET}"


def always_again(ctx, *, request_context, response):
    raise ModelRetry("Again.")


@pytest.mark.parametrize(
    ("options", "arguments", "output"),
    [
        ({"output_type": Reply}, f'{{"lines": ["{SECRET}"]}}', Reply(lines=["****"])),
        ({"output_type": hand_on}, '{"topic": "tea"}', "Another model says ****"),
    ],
)
async def test_an_output_of_another_kind_is_screened(
    connect, use_agent, options, arguments, output
):
    halves = DeltaToolCall("final_result", arguments[:-5]), DeltaToolCall(json_args=arguments[-5:])
    use_agent(writing(*({0: half} for half in halves), **options))

    frames = await (await connect()).ask("Hi")

    assert ("****" in str(frames), SECRET in str(frames)) == (True, False)
    assert (await chat.aask("t", "Again")).output == output
    assert await stored_anywhere() == []


def test_a_response_that_a_hook_sends_back_is_stored_as_screened(user, use_agent):
    use_agent(writing(SECRET, capabilities=[Hooks(after_model_request=always_again)]))

    with pytest.raises(RunFailed):
        chat.ask("t", "Hi", user=user)

    assert places_with_the_secret() == []


async def test_a_models_title_is_screened(connect, use_agent):
    use_agent(assistant := writing("Hello"))
    assistant.title_model = FunctionModel(lambda *_: ModelResponse([TextPart(f"Card {SECRET}")]))
    socket = await connect()

    await socket.ask("Hi")

    assert (await socket.until("title"))[-1]["title"] == "Card ****"


async def test_a_paragraph_that_a_citation_cuts_in_two_is_screened_whole():
    first, second = TextPart("One 41"), TextPart("11")

    async def events():
        yield PartStartEvent(index=0, part=first)
        yield PartEndEvent(index=0, part=first, next_part_kind="text")
        yield PartStartEvent(index=1, part=second)
        yield PartDeltaEvent(index=1, delta=TextPartDelta("zq"))
        yield PartEndEvent(index=1, part=second)

    screen = Screening(Paragraphs(writing()(), None))
    passed = [event async for event in screen.wrap_run_event_stream(None, stream=events())]
    response = ModelResponse([first, TextPart("11zq")])

    assert [e.delta.content_delta for e in passed if hasattr(e, "delta")] == ["", "One ****"]
    assert [e.part.content for e in passed if isinstance(e, PartStartEvent)] == ["", ""]
    assert (await screen.after_model_request(None, response=response)).text == "One ****"
    assert seen == [f"One {SECRET}"]
