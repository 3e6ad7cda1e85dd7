import json

import pytest
from pydantic_ai.messages import ModelRequest, ModelResponse, SystemPromptPart, ToolCallPart

from conversation_kit import history
from conversation_kit.models import Feedback
from tests.support.staffing import THREADS, save_thread, staff_with, turn

pytestmark = pytest.mark.usefixtures("any_store")


@pytest.mark.parametrize("escaped", [False, True])
def test_words_are_found_however_the_json_was_written(listed, escaped):
    messages = [
        *turn('Un café, 注文番号 😀 say "hi" to a/b, 100% C:\\temp', "Привет\nмир"),
        ModelResponse([ToolCallPart("forecast", json.dumps({"city": "京都"}))]),
    ]
    save_thread("hit", json.dumps(json.loads(history.dump(messages)), ensure_ascii=escaped))
    save_thread("miss", turn("A bar, 100 times"))

    found = ["café", "CAFÉ", "注文", "😀", "'\"hi\"'", "a/b", "100%", "C:\\temp", "京都"]
    for query in [*found, "привет", '"привет мир"', "forecast café"]:
        assert listed(q=query) == {"hit"}, query
    assert listed(q="café tea") == listed(q='"мир привет"') == set()


def test_the_json_around_the_words_is_not_searched(listed):
    save_thread("plain", [ModelRequest([SystemPromptPart("Be brief.")]), *turn("Hello")])
    save_thread("about", turn("What is part_kind?"))

    assert listed(q="part_kind") == {"about"}
    assert listed(q="user-prompt") == listed(q="timestamp") == listed(q="brief") == set()


def test_labels_and_words_combine(listed, user, stranger):
    first = save_thread("first-id", turn("My kettle leaks"), user, title="Renamed")
    save_thread("second-id", turn("My kettle sings"), stranger)
    save_thread("broken", '{"role": "kettle"')
    Feedback.objects.create(thread=first, message_id="m", rating="up", comment="Splendid")

    for query in ["first-", "renamed", "customer@", "splendid", "customer@ kettle"]:
        assert listed(q=query) == {"first-id"}, query
    assert listed(q="kettle") == {"first-id", "second-id", "broken"}
    assert listed(q="kettle", scope="labels") == set()


def test_staff_who_may_not_read_search_only_ids_and_owners(listed, user):
    thread = save_thread("t1", turn("asthma"), user, title="diabetes")
    Feedback.objects.create(thread=thread, message_id="m", rating="up", comment="migraine")
    client = staff_with("view_thread")

    assert listed(client, q="t1") == listed(client, q="customer") == {"t1"}
    for word in ["asthma", "diabetes", "migraine"]:
        assert listed(client, q=word) == set()


def test_nul_and_broken_characters(boss, listed):
    save_thread("t", turn("before a\0b after \ud83d"))

    assert listed(q="after") == listed(q="a\ufffdb") == {"t"}
    assert "Null characters are not allowed" in boss.get(THREADS, {"q": "a\0b"}).text
    assert boss.get(THREADS + "?q=%ED%A0%BD").status_code == 200


def test_too_many_terms_are_refused(boss):
    query = " ".join(f"w{number}" for number in range(2000))
    assert "at most 10 terms" in boss.get(THREADS, {"q": query}).text
