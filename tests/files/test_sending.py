"""What a request to the model holds of a thread's files."""

from itertools import pairwise

import pytest
from django.core.files.storage import FileSystemStorage
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.capabilities import Hooks, ProcessHistory
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from conversation_kit.files import bounds, types
from conversation_kit.files.attachments import reference
from conversation_kit.files.thread_files import Form
from conversation_kit.models import Attachment, Thread
from tests.support import agents
from tests.support.agents import call, script
from tests.support.samples import inline, pdf, photo
from tests.support.staffing import PNG, add_upload, load_text, save_thread
from tests.support.stored import words_of

MIB = 1024 * 1024
AS_TEXT = "Only the text of this PDF is sent, without its pictures or layout."


class Sized:
    """A converted file, for the arithmetic of many or large ones."""

    def __init__(self, media_type, size, length=0):
        read = lambda limit: b"x" * (limit or 1)  # noqa: E731
        self.form = lambda: Form(media_type=media_type, read=read, size=size, length=length)


def image(size=MIB):
    return Sized("image/jpeg", size)


def text(length):
    return Sized("text/plain", length, length)


def whole(messages):
    """Number the files that are sent, whole or cut."""
    chosen = bounds.contents(messages)
    contents = [chosen[file][-1] for files in messages for file in files]
    return [n for n, c in enumerate(contents) if not (isinstance(c, str) and c.startswith("["))]


@pytest.mark.parametrize(
    ("messages", "sent"),
    [
        ([[image()] for _ in range(7)], range(7)),
        ([[image(1000)] for _ in range(21)], range(10, 21)),
        ([[image(10 * MIB) for _ in range(10)] for _ in range(3)], [29]),
        ([[text(1_600_000)] for _ in range(5)], [3, 4]),
        ([[Sized("application/pdf", 1000, 40)] for _ in range(3)], [1, 2]),
        ([[text(10)], [image(9 * MIB)], [image(9 * MIB)]], [0, 2]),
        ([[image()], [image(17 * MIB)]], [0]),
    ],
    ids=["few", "count", "bytes", "characters", "pages", "each limit apart", "one past a limit"],
)
def test_the_newest_files_are_sent(messages, sent):
    assert whole(messages) == list(sent)


@pytest.mark.parametrize("file", [lambda: image(1000), image, lambda: text(20_000)])
def test_most_requests_start_as_the_one_before_did(file):
    messages = [[file()] for _ in range(60)]

    requests = [whole(messages[:turns]) for turns in range(1, 61)]

    repeated = sum(len(old) for old, new in pairwise(requests) if new[: len(old)] == old)
    assert repeated / sum(map(len, requests)) > 0.7


def test_a_long_text_is_cut_at_a_row_and_the_same_on_every_turn(customer):
    rows = "".join(f"A-{n},茶壶,38.00\n" for n in range(90_000))
    files = [customer.upload(rows.encode(), "big.csv"), customer.upload(b"short")]

    first = customer.ask("Look", *files)
    later = customer.ask("And this", customer.upload(rows.encode()))

    shown, note = first[2].rsplit("\n", 1)
    assert rows.startswith(shown + "\n")
    assert 99_000 < len(shown) <= 100_000
    assert note == f"[The file is cut here, after {len(shown):,} of its {len(rows):,} characters.]"
    assert first[4] == "short"
    assert later[:5] == first


def test_the_model_is_told_what_is_left_out_and_why(customer, settings):
    settings.CONVERSATION_KIT_MAX_SENT_PAGES = 3
    settings.CONVERSATION_KIT_MAX_SENT_BYTES = 2000

    for data in [pdf(2), photo((900, 900)), pdf(3)]:
        sent = customer.ask("Look", customer.upload(data, "a"))

    assert sent[1:3] == ["[Attached file: a]", bounds.LEFT_OUT]
    assert sent[5] == "[This file is left out, because it has more than 2,000 bytes.]"
    assert sent[8].data == pdf(3)


def test_a_pdf_that_is_too_long_goes_as_its_text_which_is_read_once(customer, settings):
    manual = pdf([*(f"Step {number}" for number in range(1, 120)), ""])

    first = customer.ask("Look", customer.upload(manual))
    name = Attachment.objects.get().text.name

    *_, note, text = first
    assert note == f"[{AS_TEXT} Pages with no text that can be read: 1.]"
    assert text.startswith("[Page 1]\nStep 1\n\n[Page 2]\nStep 2")
    assert text.endswith("Step 119\n\n[Page 120 has no text that can be read]")
    assert customer.ask("Again")[:-1] == first
    assert Attachment.objects.get().text.name == name
    Thread.objects.all().delete()
    assert list(settings.MEDIA_ROOT.glob("*/*")) == []


def test_pdfs_of_one_message_do_not_push_each_other_out(customer):
    first, second = (customer.upload(pdf([word] * 60)) for word in ["Lease", "Rules"])

    _, _, lease, _, _, rules = customer.ask("Compare", first, second)

    assert lease.media_type == "application/pdf"
    assert rules.count("Rules") == 60


def test_an_inline_pdf_and_one_stored_long_ago_have_their_text_too(customer, user, settings):
    settings.CONVERSATION_KIT_MAX_SENT_PAGES = 0
    content = [inline(pdf(["Receipt"]), "application/pdf")]
    customer.send(runId="r", messages=[{"id": "u", "role": "user", "content": content}])
    old = add_upload(user, pdf(["Invoice"]), "old.pdf", "application/pdf")

    assert customer.ask("Look", {"id": old.pk}) == [
        *[f"[{AS_TEXT}]", "[Page 1]\nReceipt", "Look"],
        *["[Attached file: old.pdf]", f"[{AS_TEXT}]", "[Page 1]\nInvoice"],
    ]


@pytest.mark.parametrize("kind", ["processor", "hook"])
def test_the_sites_hooks_see_what_the_model_will_and_it_is_not_stored(customer, use_agent, kind):
    seen = []

    def process(messages):
        seen.append(words_of(messages))
        return messages

    def hook(ctx, request_context):
        process(request_context.messages)
        return request_context

    capability = (
        ProcessHistory(process) if kind == "processor" else Hooks(before_model_request=hook)
    )
    agent = Agent(agents.model, capabilities=[capability])
    agent.tool_plain(name="wait")(lambda: "done")
    use_agent(agent)

    for _ in range(2):
        sent = customer.ask(script(call("wait")), customer.upload(b"Marker"), customer.upload(PNG))

    assert seen == [words_of(request) for request in agents.requests]
    assert sent.count("Marker") == 2
    assert "Marker" not in load_text("t")
    assert "iVBOR" not in load_text("t")
    assert load_text("t").count('"attachment"') == 4


def test_a_processor_can_trim_the_files(customer, use_agent):
    def without_images(messages):
        for part in messages[-1].parts:
            part.content = [item for item in part.content if isinstance(item, str)]
        return messages

    use_agent(Agent(agents.model, capabilities=[ProcessHistory(without_images)]))

    assert customer.ask("Look", customer.upload(PNG, "a")) == ["Look", "[Attached file: a]"]


def test_prompts_that_got_no_answer_keep_their_files(customer, user):
    """Pydantic AI merges them with each other, and with a tool's result before them."""
    upload = add_upload(user, b"Marker")
    sideways, by_tool = photo((40, 30)), BinaryContent(b"as it is", media_type="image/png")
    messages = [
        ModelRequest([UserPromptPart("First")]),
        ModelResponse([ToolCallPart("picture", {}, "c")]),
        ModelRequest([ToolReturnPart("picture", "", "c"), UserPromptPart([by_tool])]),
        ModelRequest([UserPromptPart([BinaryContent(sideways, media_type="image/jpeg")])]),
        ModelRequest([UserPromptPart([reference(upload)])]),
    ]
    Attachment.objects.update(thread=save_thread("t", messages, user))

    _, tools, users, _, notes, _ = customer.ask("Well?")

    assert (tools.data, notes) == (b"as it is", "Marker")
    assert users.data == types.convert(sideways, "a").data != sideways


def test_a_file_is_converted_once_and_all_of_it_goes_with_its_thread(
    customer, user, settings, monkeypatch
):
    conversions, run_reader = [], types.run_reader
    monkeypatch.setattr(
        types, "run_reader", lambda *a, **kw: conversions.append(1) or run_reader(*a, **kw)
    )
    # As an import or an earlier release leaves them.
    old = add_upload(user, photo((40, 30)), "old.jpg", "image/jpeg")
    broken = add_upload(user, b"%PDF-1.7", "old.pdf", "application/pdf")

    first = customer.ask("Look", {"id": old.pk}, {"id": broken.pk}, customer.upload(photo((4, 3))))
    assert customer.ask("Again")[:-1] == first

    assert len(conversions) == 3
    assert b"Secret" not in first[2].data
    assert first[4] == "[This file is left out. The file is damaged, and cannot be read.]"
    assert len(list(settings.MEDIA_ROOT.glob("*/*"))) == 7
    Thread.objects.all().delete()
    assert list(settings.MEDIA_ROOT.glob("*/*")) == []


@pytest.mark.parametrize("error", [FileNotFoundError(), RuntimeError("403 Forbidden")])
def test_a_file_that_its_storage_does_not_give_breaks_no_thread(customer, monkeypatch, error):
    def refuse(*args):
        raise error

    upload = customer.upload(b"words")
    with monkeypatch.context() as outage:
        outage.setattr(FileSystemStorage, "open", refuse)
        assert customer.ask("Look", upload)[2:] == [bounds.MISSING]

    assert customer.ask("Again")[2:] == ["words", "Again"]


def test_files_that_an_earlier_release_converted_are_sent_as_before(customer):
    first = customer.ask("Look", *map(customer.upload, [b"words", PNG, pdf()]))
    Attachment.objects.update(notes=None, piece_sizes=None)

    assert customer.ask("Again")[:-1] == first


def test_later_turns_do_not_ask_the_storage_again(customer, monkeypatch):
    first = customer.ask("Look", customer.upload(b"words"), customer.upload(PNG))
    opened = []
    monkeypatch.setattr(FileSystemStorage, "open", lambda *args: opened.append(args))

    assert customer.ask("Again")[:-1] == first
    assert opened == []
