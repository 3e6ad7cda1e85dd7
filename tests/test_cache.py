import gc
import itertools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import sync_to_async
from django.db import connection

from conversation_kit import chat, history
from conversation_kit.conversations.backends import get_backend
from conversation_kit.conversations.cache import (
    BYTES_PER_CHARACTER,
    WORTH_CACHING,
    HistoryCache,
    cache,
)
from conversation_kit.history import ParsedHistory, serialization
from conversation_kit.models import Thread
from tests.support import agents
from tests.support.staffing import save_thread, turn
from tests.support.stored import words_of

LONG = "a" * WORTH_CACHING


@pytest.fixture(autouse=True)
def _own_cache():
    cache.reset()


def test_a_thread_is_parsed_once(any_store, user):
    save_thread("t", turn(LONG), user)
    first = get_backend().read("t").messages[0]

    chat.ask("t", "More")

    assert get_backend().read("t").messages[0] is first


def test_tabs_that_open_together_share_one_parse():
    text = history.dump(turn(LONG) * 500)

    with ThreadPoolExecutor(8) as tabs:
        parsed = list(tabs.map(cache.parse, ["t"] * 8, [text] * 8))

    assert all(one is parsed[0] for one in parsed)


@pytest.mark.parametrize("ending", ["", "\n"])
def test_what_is_cached_after_a_write_is_what_is_stored(user, ending):
    save_thread("t", [], user)
    Thread.objects.update(conversation=history.dump(turn(f"注😀 {LONG}")) + ending)

    for prompt in ["100% 'more'", "😀 \\ and more"]:
        chat.ask("t", prompt)
        assert Thread.objects.get().conversation == cache.get("t").text

    assert words_of(chat.get_messages("t"))[2::2] == ["100% 'more'", "😀 \\ and more"]


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_ended_runs_keep_no_old_copies_of_the_text(user, connect, is_stopped, request):
    mark = str(uuid.uuid4())
    await sync_to_async(save_thread)("t", turn(mark + LONG), user)
    socket = await connect("t")
    gc.disable()  # A busy server seldom collects what has lived as long as a run.
    request.addfinalizer(gc.enable)

    for _ in range(6):
        steps = [agents.say("Well"), agents.wait(60 if is_stopped else 0)]
        await socket.send({"prompt": agents.script(*steps)})
        await socket.until("TEXT_MESSAGE_CONTENT")
        if is_stopped:
            await socket.send({"type": "stop"})
        await socket.until("RUN_FINISHED")

    held = (value for value in gc.get_referents(*gc.get_objects()) if type(value) is str)
    copies = {id(text) for text in held if text.startswith("[{") and mark in text}
    assert 1 <= len(copies) <= 2  # The cache's, and that of a run that is still winding down.


def test_a_write_in_raw_sql_is_not_missed(user):
    save_thread("t", turn(LONG + "old"), user)
    chat.ask("t", "More")

    with connection.cursor() as cursor:
        cursor.execute(
            "UPDATE conversation_kit_thread SET conversation = REPLACE(conversation, 'old', 'new')"
        )
    chat.ask("t", "And more")

    assert words_of(agents.requests[-1])[0] == words_of(chat.get_messages("t"))[0] == LONG + "new"


def test_the_cache_is_bounded_by_bytes(settings):
    settings.CONVERSATION_KIT_HISTORY_CACHE_BYTES = 2 * len(LONG) * BYTES_PER_CHARACTER
    cache = HistoryCache()

    for thread_id in "abac":
        cache.put(thread_id, ParsedHistory(LONG))
    cache.put("huge", ParsedHistory(LONG * 3))

    assert [key for key in ["a", "b", "c", "huge"] if cache.get(key)] == ["a", "c"]


@pytest.mark.parametrize(
    "text",
    [
        (VALID := history.dump([*turn('"], [' * 40), *turn("b"), *turn("c")])),
        json.dumps(json.loads(VALID), indent=1) + "\n",
        VALID[:-1],
        VALID + "]",
        VALID[:-1] + ",]",
        VALID[:-1] + ', {"role": "x"}]',
        " [ ] ",
    ],
    ids=itertools.count(),
)
def test_a_text_parsed_in_slices_gives_the_same_record(monkeypatch, text):
    whole = ParsedHistory.parse(text)
    monkeypatch.setattr(serialization, "SLICED_ABOVE", 0)
    monkeypatch.setattr(serialization, "SLICE_CHARS", 700)

    assert ParsedHistory.parse(text) == whole
