"""One thread that a custom store cannot load does not take the others with it."""

import pytest
from django.core.management import CommandError

from conversation_kit.stores import InMemoryConversationStore
from tests.support.staffing import THREADS, command, save_thread, turn


class Failing(InMemoryConversationStore):
    async def load(self, thread_id):
        if thread_id == "bad":
            raise ValueError("Not compressed")
        return await super().load(thread_id)


@pytest.fixture(autouse=True)
def _threads(settings, user):
    settings.CONVERSATION_KIT_STORE = f"{__name__}.Failing"
    for thread_id in ["good", "bad"]:
        save_thread(thread_id, turn("Tea"), user)


def test_a_search_finds_the_rest_and_says_what_it_left_out(boss, listed):
    assert listed(q="noted") == {"good"}
    assert "could not load were not searched: 1." in boss.get(THREADS, {"q": "noted"}).text


def test_its_page_names_the_cause(boss):
    assert "could not load thread bad: ValueError" in boss.get(f"{THREADS}bad/change/").text


def test_an_export_names_it_and_writes_nothing(tmp_path):
    output = tmp_path / "threads.jsonl"

    with pytest.raises(CommandError, match="could not load thread bad"):
        command("export_threads", "--output", output)

    assert not output.exists()
