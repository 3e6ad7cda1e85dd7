"""The inbox, and replying from a thread's page."""

import re
import uuid

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from conversation_kit import chat, usage
from conversation_kit.erasure import erase
from conversation_kit.exceptions import RunFailed
from conversation_kit.models import Run, Thread
from tests.support.agents import call, fail, script
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.staffing import THREADS, signed_in, staff_with
from tests.support.stored import words_of

INBOX = "/admin/conversation_kit/inboxthread/"


@pytest.fixture
def boss(staff, user):
    chat.ask("t", "Hi", user=user)
    return signed_in(staff)


def inbox(client, **query):
    return [thread.pk for thread in client.get(INBOX, query).context["cl"].result_list]


def reply(client, text, post_id=None):
    return client.post(f"{THREADS}t/reply/", {"text": text, "post_id": post_id or uuid.uuid4()})


def only_t(user, threads):
    return threads.filter(pk="t")


def test_a_message_from_an_earlier_handover_does_not_wait(boss, user, staff):
    chat.hand_over("t")
    chat.ask("t", "Anyone?")
    chat.hand_back("t")
    chat.ask("t", "The assistant answers this")
    chat.take_over("t", by=staff)

    assert [row.waiting_since for row in boss.get(INBOX).context["cl"].result_list] == [None]


def test_the_longest_wait_comes_first(boss, user, staff, settings):
    chat.ask("own", script(call("refund", label="small")), user=user)
    for name in ["answered", "asked", "wrote"]:
        chat.ask(name, "Hi", user=user)
    chat.hand_over("asked", reason="<b>Angry</b>")
    chat.ask("refund", script(call("refund", label="large", amount=500)), user=user)
    for name in ["answered", "wrote"]:
        chat.take_over(name, by=staff)
        chat.ask(name, "Hello?")
        chat.post(name, "Yes?", by=staff)
    chat.ask("wrote", "Well?")
    chat.hand_over("t")

    with CaptureQueriesContext(connection) as queries:
        page = boss.get(INBOX).text
    assert "&lt;b&gt;Angry" in page and "Approve refund" in page
    assert len(queries) < 8
    assert inbox(boss) == ["asked", "refund", "wrote", "t", "answered"]
    assert inbox(boss, whose="mine") == ["wrote", "answered"]
    assert inbox(boss, whose="nobody") == ["asked", "refund", "t"]
    settings.CONVERSATION_KIT_STAFF_SCOPE = f"{__name__}.only_t"
    assert inbox(boss) == ["t"]
    assert boss.post(f"{THREADS}asked/take_over/").status_code == 404


def test_a_customer_keeps_their_wait_until_a_person_writes(boss, user, staff):
    def waits():
        return {row.pk: row.waiting_since for row in boss.get(INBOX).context["cl"].result_list}

    chat.hand_over("t")
    chat.ask("t", "Anyone?")
    chat.ask("refund", script(call("refund", label="large", amount=500)), user=user)
    chat.ask("later", "Hi", user=user)
    chat.hand_over("later")
    before = waits()

    for name in ["t", "refund"]:
        boss.post(f"{THREADS}{name}/take_over/")
    assert waits() == before and [*waits()] == ["t", "refund", "later"]

    reply(boss, "Here I am.")
    assert waits() == before | {"t": None} and [*waits()] == ["refund", "later", "t"]


def test_a_question_whose_answer_was_cut_short_waits_for_whoever_takes_over(boss, staff):
    with pytest.raises(RunFailed):
        chat.ask("t", script(fail()))
    chat.take_over("t", by=staff)

    [row] = boss.get(INBOX).context["cl"].result_list
    assert row.waiting_since == Run.objects.latest("pk").started_at


def test_a_colleagues_thread_is_taken_only_from_whoever_was_named(boss, staff, user, stranger):
    chat.take_over("t", by=stranger)
    stranger.is_active = False
    stranger.save()

    for form in [{}, {"instead_of": user.pk}]:
        assert "Someone else has taken" in boss.post(f"{THREADS}t/take_over/", form).text
    assert Thread.objects.get().taken_by == stranger

    boss.post(f"{THREADS}t/take_over/", {"instead_of": stranger.pk})
    assert Thread.objects.get().taken_by == staff


@pytest.mark.parametrize("held", [["read_thread", "approve_thread"], ["reply_thread"]])
def test_it_takes_both_permissions(boss, held):
    client = staff_with(*held)

    statuses = {client.post(f"{THREADS}t/{v}/").status_code for v in ["take_over", "hand_back"]}

    assert statuses | {reply(client, "x").status_code, client.get(INBOX).status_code} == {403}
    assert 'name="text"' not in client.get(f"{THREADS}t/change/").text


def test_a_reply_takes_over_posts_once_and_is_logged_without_its_words(boss, staff):
    post_id = uuid.uuid4()

    for _ in range(2):
        assert reply(boss, "A **secret**\r\nreply", post_id).status_code == 302

    assert Thread.objects.get().taken_by == staff
    assert words_of(chat.get_messages("t"))[2:] == ["A **secret**\nreply"]
    page = boss.get(f"{THREADS}t/change/").text
    assert "Support (staff)" in page and "<strong>secret</strong>" in page
    assert "## Support (staff)" in boss.get(f"{THREADS}t/download.md").text
    boss.post(f"{THREADS}t/hand_back/")
    log = LogEntry.objects.order_by("pk").values_list("change_message", flat=True)
    reading = ["Read the thread.", "Downloaded the thread."]
    assert [*log.exclude(change_message__in=reading)] == [
        "Took the thread over.",
        "Replied.",
        "Handed the thread back.",
    ]
    assert usage.total().runs == 1


def test_a_reply_that_is_corrected_before_the_page_is_back_is_delivered(boss):
    post_id = uuid.uuid4()

    for text in ["On Monday.", "On Tuesday.", "On Tuesday."]:
        reply(boss, text, post_id)

    assert words_of(chat.get_messages("t"))[2:] == ["On Monday.", "On Tuesday."]


def test_a_reply_that_cannot_be_sent_comes_back_with_the_reason(boss):
    refused = {
        "signed out": reply(Client(), "My <words>"),
        "do not have permission": reply(staff_with("read_thread"), "My <words>"),
    }
    assert len(chat.get_messages("t")) == 2
    Thread.objects.all().delete()
    refused["Perhaps it was deleted"] = reply(boss, "My <words>")

    for reason, response in refused.items():
        assert reason in response.text and "My &lt;words&gt;</textarea>" in response.text


@pytest.mark.parametrize("action", ["reply", "take_over", "hand_back", "stop"])
def test_signing_in_again_leads_back_to_the_thread(boss, action):
    login = Client().post(f"{THREADS}t/{action}/").url

    page = boss.get(login.partition("next=")[2], follow=True)

    assert "Nothing was sent" in page.text and "You said: Hi" in page.text
    assert Thread.objects.get().handover == ""


def test_the_list_of_threads_filters_by_handover(boss, user, staff):
    for name in ["asked", "taken"]:
        chat.ask(name, "Hi", user=user)
        chat.hand_over(name)
    chat.take_over("taken", by=staff)

    for state, name in {"person": "asked", "taken": "taken"}.items():
        [thread] = boss.get(THREADS, {"state": state}).context["cl"].result_list
        assert thread.pk == name


def test_whoever_loses_the_race_keeps_their_words(boss):
    staff_with("read_thread", "reply_thread").post(f"{THREADS}t/take_over/")

    page = reply(boss, "My <words>").text

    assert "Someone else has taken" in page and "My &lt;words&gt;</textarea>" in page
    assert len(words_of(chat.get_messages("t"))) == 2
    assert "This field is required" in reply(boss, " ").text


@pytest.mark.parametrize("remove", [erase, lambda person: person.delete()])
def test_a_thread_outlives_the_person_who_had_it(any_store, boss, staff, remove):
    reply(boss, "Sorted.")

    remove(staff)

    thread = Thread.objects.get()
    assert (thread.handover, thread.taken_by, thread.taken_by_name) == ("waiting", None, "")
    assert inbox(staff_with("read_thread", "reply_thread"), whose="nobody") == ["t"]
    assert words_of(chat.get_messages("t")) == ["Hi", "You said: Hi", "Sorted."]


def test_an_open_page_is_sent_again_only_when_it_has_changed(boss, user):
    def poll(version):
        return boss.get(f"{THREADS}t/change/", headers={"X-Page-Version": version})

    version = ""
    for change in [
        lambda: chat.hand_over("t"),
        lambda: chat.ask("t", "Hello?"),
        lambda: chat.submit("t", "Waiting words"),
    ]:
        change()
        [version] = re.findall(r'data-version="(\w+)"', page := poll(version).text)
        assert poll(version).status_code == 204

    assert "Waiting words" in page
    Thread.objects.all().delete()
    assert poll(version).status_code == 410
