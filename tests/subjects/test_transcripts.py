"""A thread shown to others: as data, as a tag, and by the manual's recipes."""

import re

import pytest
from django.template import Context, Template
from django.test import Client

from conversation_kit import chat, signals
from conversation_kit.exceptions import RunFailed, ThreadNotFound
from conversation_kit.models import Thread
from tests.support import agents, showing
from tests.support.agents import call, fail, say, script
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.servers import ROOT
from tests.support.staffing import signed_in

TAG = Template("{% load conversation_kit %}{% conversation_transcript thread %}")


@pytest.fixture
def thread(user, staff, use_agent):
    use_agent(showing.agent)
    chat.ask("t", script(call("order"), call("private", number="P-1"), say("**Sent**")), user=user)
    chat.post("t", "<script>From staff</script>", by=staff)
    with pytest.raises(RunFailed):
        chat.ask("t", script(fail()))
    use_agent(agents.masking)
    chat.ask("t", script(say("41"), say("11")))
    return Thread.objects.get()


def test_the_transcript_is_the_owners_download(thread, user):
    transcript = chat.get_transcript("t")

    assert transcript == signed_in(user).get("/chat/threads/t/download.json").json()
    assert transcript["entries"][-1]["text"] == "****"
    assert ("Order A-1" in str(transcript), "Order P-1" in str(transcript)) == (True, False)
    with pytest.raises(ThreadNotFound):
        chat.get_transcript("missing")


async def test_it_has_an_async_twin(user, hub):
    await chat.aask("t", "Hi", user=user)

    assert (await chat.aget_transcript("t"))["entries"][1]["text"] == "You said: Hi"


def test_the_tag_shows_what_the_owner_saw_and_nothing_that_acts(thread):
    html = TAG.render(Context({"thread": thread}))

    shown = [
        "<strong>Sent</strong>",
        "Order A-1",
        "Returns policy",
        "Rechnung März.pdf",
        "&lt;script",
    ]
    assert [words for words in [*shown, "Something went wrong"] if words not in html] == []
    for words in ["Order P-1", "4111", "<script", "/attachments/"]:
        assert words not in html
    assert "<button" not in re.sub(r"(?s)<fieldset[^>]* disabled>.*?</fieldset>", "", html)
    assert TAG.render(Context({"thread": "t"})) == html


def test_only_colleagues_read_a_tickets_chats(acme, zenith):
    chat.ask("t", "It jams", user=acme.customer, subject=acme.ticket)
    path, reads = f"/tickets/{acme.ticket.pk}/chats/", []
    signals.thread_read.connect(note := lambda user, via, **_: reads.append((user, via)))

    assert "You said: It jams" in signed_in(acme.staff).get(path).text
    assert signed_in(zenith.staff).get(path).status_code == 404
    assert signals.thread_read.disconnect(note)
    assert reads == [(acme.staff, "transcript")]


def test_a_share_link_works_until_its_owner_revokes_it(user, stranger):
    chat.ask("t", "Hi", user=user)
    owner, other = signed_in(user), signed_in(stranger)

    assert other.post("/share/t/").status_code == 404
    link = owner.post("/share/t/").url
    other.post("/revoke/t/")
    assert "You said: Hi" in Client().get(link).text
    owner.post("/revoke/t/")
    assert Client().get(link).status_code == 404
    link = owner.post("/share/t/").url
    assert owner.delete("/chat/threads/t/").status_code == 204
    assert Client().get(link).status_code == 404


@pytest.mark.parametrize("name", ["views.py", "sharing.py", "templates/helpdesk/chats.html"])
def test_these_are_the_manuals_recipes(name):
    recipes = (ROOT / "docs" / "recipes.md").read_text("utf-8")

    assert (ROOT / "tests" / "helpdesk" / name).read_text("utf-8") in recipes
