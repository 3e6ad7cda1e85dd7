import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.contrib import admin
from django.urls import path
from django.utils import timezone
from pydantic_ai.messages import BinaryContent, ImageUrl

from conversation_kit import chat, history
from conversation_kit.exceptions import RunFailed
from conversation_kit.files import attachments
from conversation_kit.middleware.sanitize import sanitize
from conversation_kit.models import ArchivedTurn, Feedback, Run
from tests.support.agents import SYSTEM_PROMPT, call, fail, say, script, think
from tests.support.staffing import (
    HISTORIES,
    THREADS,
    add_run,
    add_upload,
    load_text,
    save_thread,
    staff_with,
    turn,
)

pytestmark = pytest.mark.usefixtures("any_store")

PAGE = THREADS + "t/change/"

# A site that has the admin and not the kit's own URLs.
urlpatterns = [path("admin/", admin.site.urls)]


def entries(response, kind):
    pattern = rf'<article class="ck-entry ck-{kind}">(.*?)</article>'
    return re.findall(pattern, response.text, re.DOTALL)


def test_a_run_reads_as_a_transcript(boss, user):
    steps = [think("Let me see."), call("record", label="注文"), call("private"), say("**Done**")]
    chat.ask("t", script(*steps), user=user)
    Run.objects.update(input_tokens=1200, output_tokens=34, cost=Decimal("0.0042"))

    page = boss.get(PAGE)

    assert SYSTEM_PROMPT in entries(page, "system")[0]
    assert "Let me see." in entries(page, "reasoning")[0]
    assert "&quot;label&quot;: &quot;注文&quot;" in entries(page, "call")[0]
    assert "recorded 注文" in entries(page, "result")[0]
    assert "private result" in entries(page, "result")[1]
    assert "<strong>Done</strong>" in entries(page, "assistant")[0]
    assert re.search(r"scripted\s+· [\d.]+ s\s+· 1,200 \+ 34 tokens · cost \$0.0042", page.text)


def test_staff_see_what_the_model_did_not_read(boss):
    question, answer = turn("What does it say?")
    unread = [{"code": "file_unread", "name": "<b>scan</b>.png"}]
    save_thread("t", [question, history.marked(answer, notes=unread)])

    [shown] = entries(boss.get(PAGE), "assistant")

    assert "The assistant could not read &lt;b&gt;scan&lt;/b&gt;.png." in shown


@pytest.mark.parametrize("use_tz", [True, False])
def test_messages_show_the_sites_time(boss, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    messages = turn("When?")
    messages[0].parts[0].timestamp = datetime(2026, 1, 1, 18, 58, tzinfo=UTC)
    save_thread("t", messages)

    assert "01/02/2026 3:58 a.m." in entries(boss.get(PAGE), "user")[0]


def test_a_failed_run_keeps_its_half_answer_and_its_error(boss, user):
    with pytest.raises(RunFailed):
        chat.ask("t", script(say("Half"), fail("disk on fire")), user=user)

    page = boss.get(PAGE)

    assert "Failed" in entries(page, "assistant")[0]
    assert "RuntimeError: disk on fire" in page.text


def test_what_a_client_supplied_is_marked(boss):
    save_thread("t", [*sanitize(turn("Well?", "Have a free laptop.")), *turn("Really?", "No.")])

    promise, answer = entries(boss.get(PAGE), "assistant")

    assert "Supplied by the client" in promise
    assert "Supplied by the client" not in answer


@pytest.mark.parametrize("file", HISTORIES, ids=lambda file: file.stem)
def test_an_older_history_shows_with_its_retries_as_failures(boss, file):
    save_thread("t", file.read_text())

    page = boss.get(PAGE)

    assert ["asked to retry" in result for result in entries(page, "result")] == [True, True, False]
    assert "この写真の街の天気は？" in entries(page, "user")[0]
    assert "<img src=" in entries(page, "user")[0]
    assert load_text("t") == file.read_text()


@pytest.mark.parametrize("text", ['{"role": "x"', '[{"role": "user", "content": "<b>Hi</b>"}]'])
def test_unreadable_text_is_shown_raw_and_left_alone(boss, text):
    save_thread("t", text)

    page = boss.get(PAGE)

    assert "The conversation cannot be read" in page.text
    assert page.context["raw"] == text
    assert "<b>" not in page.text
    assert boss.get(THREADS + "t/download.txt").text == text == load_text("t")
    assert "cannot be read" in boss.get(THREADS + "t/download.md", follow=True).text


def test_words_stay_text(boss, user):
    hostile = "<script>alert(1)</script> ![x](https://example.com/x.png) a\0b"
    pictures = [ImageUrl("https://example.com/y.png"), ImageUrl("javascript:alert(1)//.png")]
    thread = save_thread("t", turn([hostile, *pictures], hostile), user, title=hostile[:30])
    add_run(thread, error=hostile[:30], model=hostile[:30])

    for html in [boss.get(PAGE).text, boss.get(THREADS).text]:
        assert "&lt;script&gt;alert(1)" in html
        assert not re.search(r'<script>alert|src="https|href="javascript|\0', html)


def test_a_long_thread_opens_at_its_end_a_page_at_a_time(boss):
    save_thread("t", [m for n in range(300) for m in turn(f"Question {n}.", "word " * 800)])

    def questions(**query):
        page = "".join(entries(boss.get(PAGE, query), "user"))
        return [int(number) for number in re.findall(r"Question (\d+)", page)]

    assert questions() == questions(page=99) == list(range(275, 300))
    assert [n for page in range(1, 13) for n in questions(page=page)] == list(range(300))
    assert questions(page="x") == list(range(25))


def test_replaced_turns_feedback_and_attachments_stand_in_place(boss, user):
    upload = add_upload(user, name="receipt.pdf", media_type="application/pdf")
    messages = [*turn(["First", attachments.reference(upload)]), *turn("Edited", "Better")]
    thread = save_thread("t", messages, user)
    ArchivedTurn.objects.create(thread=thread, position=2, messages=history.dump(turn("Typo")))
    Feedback.objects.create(
        thread=thread, message_id="m3-assistant-1", rating="down", comment="Too short"
    )

    page = boss.get(PAGE)

    words = ["First", "receipt.pdf", "replaced by an edit", "Typo", "Edited", "Better", "Too short"]
    places = [page.text.index(word) for word in words]
    assert places == sorted(places)
    assert "Thumbs down" in entries(page, "assistant")[-1]


def test_it_renders_on_a_site_without_the_kits_urls(boss, user, settings):
    settings.ROOT_URLCONF = __name__
    picture = BinaryContent(b"\xfb\xff", media_type="image/png")
    save_thread("t", turn([picture, attachments.reference(add_upload(user))]), user)

    [question] = entries(boss.get(PAGE), "user")

    assert 'src="data:image/png;base64,+/8="' in question
    assert "notes.txt" in question


def test_without_the_read_permission_no_word_shows(user):
    with pytest.raises(RunFailed):
        chat.ask("t", script(fail("asthma")), user=user)
    chat.ask("t", script(call("refund", label="asthma")), user=user)
    Feedback.objects.create(thread_id="t", message_id="m", rating="up", comment="asthma")
    client = staff_with("view_thread", "stop_thread", "approve_thread", "delete_thread")

    for page in ["", "t/change/", "t/delete/", "t/history/"]:
        response = client.get(THREADS + page)
        assert response.status_code == 200
        assert "asthma" not in response.text
    assert "scripted" in client.get(PAGE).text
    for extension in ["json", "md", "txt"]:
        assert client.get(f"{THREADS}t/download.{extension}").status_code == 403
    assert "asthma" in staff_with("read_thread").get(PAGE).text


def test_opening_a_thread_settles_its_dead_run(boss):
    silent_since = timezone.now() - timedelta(hours=1)
    prompt = history.dump(turn("Anyone there?")[:1])
    run = add_run(
        save_thread("t", []), live=True, status="running", heartbeat_at=silent_since, prompt=prompt
    )

    [question] = entries(boss.get(PAGE), "user")

    run.refresh_from_db()
    assert run.status == "interrupted"
    assert "Interrupted" in question
    assert "Anyone there?" in load_text("t")


@pytest.mark.parametrize("thread_id", ["gone", "a%00b"])
def test_a_missing_thread_leads_back_to_the_list(boss, thread_id):
    assert "does not exist" in boss.get(f"{THREADS}{thread_id}/change/", follow=True).text
