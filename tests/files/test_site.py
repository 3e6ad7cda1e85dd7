"""What a site does with files: giving them to tools, and adding or forbidding types."""

import pytest
from asgiref.sync import sync_to_async
from django.core import checks
from pydantic_ai import Agent, BinaryContent, RunContext
from pydantic_ai.models.test import TestModel

from conversation_kit import chat
from conversation_kit.assistants import Assistant
from conversation_kit.attachments import aget_files, get_files
from conversation_kit.erasure import erase
from conversation_kit.exceptions import Refused
from conversation_kit.models import Approval
from tests.support import agents
from tests.support.agents import call, script
from tests.support.samples import inline, pdf, photo
from tests.support.staffing import PNG, add_upload, save_thread
from tests.support.stored import parts_of

agent = Agent(agents.model)


@agent.tool
def originals(ctx: RunContext) -> list:
    found = []
    for file in get_files(ctx):
        with file.open() as opened:
            found.append([file.name, file.media_type, file.size, opened.read().hex()])
    return found


@agent.tool(requires_approval=True)
async def texts(ctx: RunContext) -> list:
    return [await sync_to_async(file.read_text)() for file in await aget_files(ctx)]


class Analyst(Assistant):
    agent = agent

    def sends_to_model(self, file):
        return not file.name.endswith(".csv")


def result():
    return parts_of(agents.requests[-1], "tool-return")[-1].content


def test_a_tool_opens_this_threads_files_and_no_others(customer, user, use_agent):
    use_agent(Analyst)
    add_upload(user, thread=save_thread("other", [], user))
    customer.upload(b"never sent")
    customer.send(
        runId="r", messages=[{"id": "u", "role": "user", "content": [inline(PNG, "image/png")]}]
    )

    customer.ask(script(call("originals")), customer.upload("£1".encode("utf-16"), "a.txt"))

    uploaded, in_message = result()
    assert uploaded == ["a.txt", "text/plain", 6, "£1".encode("utf-16").hex()]
    assert in_message[1:] == ["image/png", len(PNG), PNG.hex()]


def test_a_file_for_tools_only_is_read_whole_even_after_an_approval(
    customer, user, use_agent, settings
):
    use_agent(Analyst)
    settings.CONVERSATION_KIT_MAX_SENT_CHARS = 10
    upload = customer.upload("Salaries: £1, £2".encode("utf-16"), "pay.csv")

    sent = customer.ask(script(call("texts")), upload)
    [approval] = Approval.objects.all()
    chat.approve("t", str(approval.key), by=user)

    assert sent[1:] == ["[Attached file: pay.csv]", "[Only tools can read the file pay.csv]"]
    assert result() == ["Salaries: £1, £2"]


async def test_outside_the_kit_a_tool_has_no_files():
    result = await agent.run("Go", model=TestModel(call_tools=["originals"]))

    assert result.output == '{"originals":[]}'


def backwards(data):
    if data == b"no":
        raise Refused("invalid", "That is no note.")
    return data.decode()[::-1]


async def raw_photo(data):
    return BinaryContent(photo((40, 30)), media_type="image/jpeg")


@pytest.fixture
def site_types(settings):
    settings.CONVERSATION_KIT_ATTACHMENT_TYPES = {
        ".svg": f"{__name__}.backwards",
        ".raw": f"{__name__}.raw_photo",
        ".pdf": None,
        ".csv": None,
    }


def test_an_added_type(customer, site_types):
    drawing, shot = customer.upload(b"<svg>", "a.SVG"), customer.upload(b"\0", "b.raw")

    _, _, words, _, picture = customer.ask("Look", drawing, shot)

    assert words == ">gvs<"
    assert picture.media_type == "image/jpeg"
    assert b"Secret" not in picture.data
    assert customer.client.get(drawing["url"])["Content-Type"] == "application/octet-stream"


@pytest.mark.parametrize(
    ("data", "name", "code"),
    [
        (b"no", "a.svg", "invalid"),
        (b"\xff", "a.svg", "unavailable"),
        (pdf(), "renamed.txt", "unsupported_type"),
        (b"a,b", "a.CSV", "unsupported_type"),
    ],
    ids=["turned down", "converter fails", "forbidden type", "forbidden name"],
)
def test_a_site_refuses_a_file(customer, site_types, data, name, code):
    assert customer.post(data, name).json()["code"] == code


@pytest.mark.parametrize("later", [[], [{"id": "v", "role": "user", "content": "And?"}]])
def test_a_forbidden_type_is_refused_in_a_prompt_and_in_a_seed(customer, site_types, later):
    first = {"id": "u", "role": "user", "content": [inline(pdf(), "text/plain")]}
    answer = [{"id": "a", "role": "assistant", "content": "Yes"}] if later else []

    response = customer.send(runId="r", messages=[first, *answer, *later])

    assert response.json()["code"] == "unsupported_type"


@pytest.mark.parametrize("setting", [[".pdf"], {"pdf": None}, {".PDF": None}, {".a": "no.such"}])
def test_a_check_names_a_wrong_setting(settings, setting):
    settings.CONVERSATION_KIT_ATTACHMENT_TYPES = setting

    problems = checks.run_checks(tags=["conversation_kit"])

    assert [p.id for p in problems if "ATTACHMENT_TYPES" in p.msg] == ["conversation_kit.E005"]


def test_erasing_a_user_removes_all_that_was_made_from_their_files(customer, user, settings):
    customer.ask("Look", customer.upload(photo((40, 30))))
    customer.upload(photo((40, 30)))
    assert len(list(settings.MEDIA_ROOT.glob("*/*"))) == 6

    erase(user)

    assert list(settings.MEDIA_ROOT.glob("*/*")) == []
