"""The owner learns what a message would lack before sending it."""

import pytest

from conversation_kit.assistants import Assistant
from tests.accounts.models import Account
from tests.support import agents
from tests.support.samples import pdf, photo
from tests.support.staffing import add_upload


def notes_on(customer, *uploads):
    ids = ",".join(str(upload["id"]) for upload in uploads)
    return list(customer.client.get("/chat/attachments/", {"ids": ids}).json()["notes"].values())


def test_a_cut_is_named_and_deepens_as_files_share_a_message(customer):
    long, short = customer.upload(b"row\n" * 50_000), customer.upload(b"row\n" * 20_000)

    assert long["notes"] == ["Only the first 50% of its text fits in this message."]
    assert short["notes"] == []
    assert notes_on(customer, long, short) == [
        ["Only the first 25% of its text fits in this message."],
        ["Only the first 62% of its text fits in this message."],
    ]
    assert "after 49,999 of its 80,000" in customer.ask("Look", long, short)[-1]


def test_a_pdf_that_goes_as_text_and_a_photo_that_does_not_fit(customer, settings):
    settings.CONVERSATION_KIT_MAX_SENT_BYTES = 100

    assert customer.upload(pdf(["Lease", ""]))["notes"] == [
        "Only the text of this PDF is sent, without its pictures or layout.",
        "Pages with no text that can be read: 1.",
    ]
    assert customer.upload(photo((40, 30)))["notes"] == [
        "It does not fit in this message, and is left out."
    ]


class Analyst(Assistant):
    agent = agents.agent

    async def sends_to_model(self, file):
        return False


def test_a_file_for_tools_is_not_cut(customer, use_agent):
    use_agent(Analyst)

    assert customer.upload(b"row\n" * 50_000)["notes"] == []


def test_nobody_learns_of_anothers_file(customer):
    theirs = add_upload(Account.objects.create(email="other@example.com"))

    assert notes_on(customer, {"id": theirs.pk}) == []


@pytest.mark.parametrize("ids", ["", "1,2"])
def test_ids_that_are_none(customer, ids):
    assert customer.client.get("/chat/attachments/", {"ids": ids}).json()["code"] == "invalid"
