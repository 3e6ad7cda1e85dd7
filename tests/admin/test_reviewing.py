"""Finding what went wrong: landing on words, failures and ratings."""

import html
import re

import pytest
from django.utils.safestring import SafeString

from conversation_kit import chat
from conversation_kit.admin.marking import marked
from conversation_kit.exceptions import RunFailed
from conversation_kit.models import Thread
from tests.support.agents import fail, script
from tests.support.staffing import THREADS, save_thread, signed_in, staff_with, turn

FAILURES = "/admin/conversation_kit/failedrun/"
RATINGS = "/admin/conversation_kit/ratedanswer/"
FILLER = [message for number in range(60) for message in turn(f"Question {number}")]


def follow(client, listing):
    """Click the first row of a list, and return the entry that the page opens at."""
    url = re.search(rf'href="({THREADS}t/change/[^"]*)"', listing.text)[1]
    page = client.get(html.unescape(url)).text
    assert '<details class="ck-archived">' not in page
    return re.search(r'ck-sought">.*?</article>', page, re.DOTALL)[0]


def redo(user, **frame):
    frame = {"threadId": "t", **frame}
    response = signed_in(user).post("/chat/ag-ui/", frame, content_type="application/json")
    list(response.streaming_content)


@pytest.mark.parametrize(
    ("source", "terms", "expected"),
    [
        ("<p>José &amp; co</p>", ["jose", "&"], "<p><mark>José</mark> <mark>&amp;</mark> co</p>"),
        ("<b>big</b> pot.", ["big pot"], "<b><mark>big</mark></b><mark> pot</mark>."),
        ('<a title="a>amp">&lt;i&gt;</a><br />', ["amp", "title"], None),
    ],
)
def test_only_text_is_marked(source, terms, expected):
    assert marked(SafeString(source), terms) == (expected or source)


def test_a_hit_opens_at_its_marked_words(boss, any_store):
    save_thread("t", [*turn("<b>Hi"), *turn("Why?", "It **didn’t** reach Müller"), *FILLER])

    entry = follow(boss, boss.get(THREADS, {"q": "didn't muller"}))

    assert "<strong><mark>didn’t</mark></strong> reach <mark>Müller</mark>" in entry
    assert "<mark>&lt;b&gt;</mark>Hi" in follow(boss, boss.get(THREADS, {"q": "<b>"}))


def test_a_hit_in_an_edited_turn_opens_it(boss, user):
    save_thread("t", turn("My kettle leaks"), user)
    redo(user, replace="m0", prompt="My teapot leaks")

    assert "<mark>kettle</mark>" in follow(boss, boss.get(THREADS, {"q": "kettle"}))


def test_a_failure_stays_listed_after_the_chat_went_on(boss, user):
    with pytest.raises(RunFailed):
        chat.ask("t", script(fail("The warehouse is down")), user=user)
    chat.ask("t", "Again", user=user)

    listing = boss.get(FAILURES)

    assert listing.context["cl"].result_count == 1
    assert "The warehouse is down" in listing.text
    assert "Failed" in follow(boss, listing)
    assert "warehouse" not in staff_with("view_thread").get(FAILURES).text
    Thread.objects.all().delete()
    assert "Deleted" in boss.get(FAILURES).text


def test_a_rating_keeps_its_answer_through_a_regeneration(boss, user):
    save_thread("t", [*turn("Hello"), *turn("When?", "Never <again>")], user, title="Parcel")
    url = "/chat/threads/t/messages/m3-assistant-1/feedback/"
    signed_in(user).put(url, {"rating": "down", "comment": "Rude"}, content_type="application/json")
    redo(user, replace="m2")

    listing = boss.get(RATINGS, {"rating__exact": "down"})

    assert "Rude" in listing.text and "Parcel" in listing.text
    assert "Never &lt;again&gt;" in listing.text
    assert re.search("Never.*Thumbs down.*Rude", follow(boss, listing), re.DOTALL)
    assert not re.search("Rude|Never|Parcel", staff_with("view_thread").get(RATINGS).text)


@pytest.mark.parametrize(("url", "lookup"), [(FAILURES, "error"), (RATINGS, "comment")])
def test_the_lists_tell_no_more_than_the_permissions_allow(transactional_db, url, lookup):
    assert staff_with("view_usage").get(url).status_code == 403
    assert staff_with("view_thread").get(url, {f"{lookup}__contains": "a"}).status_code == 400
