"""A file that a tool makes is for the thread's owner and its staff."""

from django.core.files.storage import FileSystemStorage
from django.test import Client

from conversation_kit import chat
from conversation_kit.erasure import erase
from conversation_kit.files.thread_files import stored_files
from conversation_kit.models import Attachment, Thread
from conversation_kit.ui import Download
from tests.support.agents import call, script
from tests.support.showing import INVOICE, activities_in, order_card
from tests.support.staffing import command, signed_in, staff_with


def ask(client, tool="order", **fields):
    frame = {"threadId": "t", "prompt": script(call(tool)), **fields}
    response = client.post("/chat/ag-ui/", frame, "application/json")
    if not response.streaming:
        return response.json()
    list(response.streaming_content)
    shown = activities_in(client.get("/chat/threads/t/messages/").json()["messages"])
    return [content for _, kind, content in shown if kind == "download"][-1]


def test_it_keeps_its_name_and_reaches_only_the_owner_and_staff_who_may_read(user, stranger):
    download = ask(owner := signed_in(user))

    response = owner.get(url := download["url"])

    assert (download["mediaType"], download["size"]) == ("application/pdf", len(INVOICE))
    assert response.content == INVOICE
    assert (
        response["Content-Disposition"] == "attachment; filename*=utf-8''Rechnung%20M%C3%A4rz.pdf"
    )
    others = [staff_with("read_thread"), staff_with("view_thread"), signed_in(stranger), Client()]
    assert [other.get(url).status_code for other in others] == [200, 404, 404, 401]


def test_it_travels_with_its_thread_and_goes_with_it(user, settings, tmp_path):
    url = ask(owner := signed_in(user))["url"]
    command("export_threads", "--output", export := tmp_path / "export.jsonl")

    Thread.objects.all().delete()
    assert list(settings.MEDIA_ROOT.glob("*/*")) == []
    command("import_threads", export)

    assert owner.get(url).content == INVOICE
    assert stored_files("t") == []
    erase(user)
    assert list(settings.MEDIA_ROOT.glob("*/*")) == []


def test_it_is_no_upload(user, settings):
    settings.CONVERSATION_KIT_ATTACHMENT_TYPES = {".pdf": None}
    url = ask(owner := signed_in(user))["url"]

    assert ask(owner, attachments=[Attachment.objects.get().pk])["code"] == "invalid"
    assert owner.delete(url).status_code == 404
    assert stored_files("t") == []


def test_a_guest_keeps_it_on_signing_in(user, settings):
    settings.CONVERSATION_KIT_ALLOW_GUESTS = True
    (guest := Client()).get("/chat/")
    url = ask(guest)["url"]
    assert guest.get(url).content == INVOICE

    guest.force_login(user)

    assert signed_in(user).get(url).content == INVOICE


def test_a_page_is_never_opened_in_place_and_a_name_is_no_path(user, tool_showing):
    tool_showing(Download("../a\r\nb.svg", "<svg>£</svg>"))

    response = (owner := signed_in(user)).get(ask(owner, "show")["url"])

    assert response["Content-Disposition"] == 'attachment; filename="a b.svg"'
    assert (response["Content-Type"], response.text) == ("application/octet-stream", "<svg>£</svg>")


def test_a_failing_storage_costs_only_the_download(user, tool_showing, monkeypatch, caplog):
    def full(*args, **kwargs):
        raise OSError("No space left")

    monkeypatch.setattr(FileSystemStorage, "save", full)
    tool_showing([Download("a.csv", "1"), order_card()])

    download = ask(signed_in(user), "show")

    assert (download["name"], download["url"]) == ("a.csv", "")
    assert chat.get_messages("t")[-1].text == "Done."
    assert "No space left" in caplog.text
