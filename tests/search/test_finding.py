"""Staff and owners search the same words, whichever database and store hold them."""

import pytest
from asgiref.sync import async_to_sync
from django.db import connection

from conversation_kit import chat, history
from conversation_kit.history import transcript
from conversation_kit.models import Feedback, Passage, Thread
from conversation_kit.search import index, words
from conversation_kit.stores import DjangoConversationStore, get_store
from tests.support.agents import say, script, think
from tests.support.staffing import THREADS, command, save_thread, signed_in, turn


@pytest.fixture
def by_staff(staff):
    client = signed_in(staff)
    return lambda q: {row.pk for row in client.get(THREADS, {"q": q}).context["cl"].result_list}


@pytest.fixture
def owner(user):
    return signed_in(user)


@pytest.fixture
def by_owner(owner):
    return lambda q: {row["id"] for row in owner.get("/chat/threads/", {"q": q}).json()["threads"]}


def edit(owner, number, prompt):
    replaced = transcript.entries(chat.get_messages("t"))[number].id
    frame = {"threadId": "t", "replace": replaced, "prompt": prompt}
    list(owner.post("/chat/ag-ui/", frame, content_type="application/json").streaming_content)


WRITTEN = "It doesn’t fit, I didn’t get my aunt's ВКонтакте gift. José Müller, Übergabe 😀 50%"
TYPED = ["didn't", "doesn't aunt's", "aunt’s", "вконтакте", "jose muller", "übergabe", "😀", "0%"]


@pytest.mark.parametrize("place", ["question", "answer", "title"])
def test_case_accents_and_apostrophes_do_not_matter(any_store, user, by_staff, by_owner, place):
    texts = {"question": "Hello", "answer": "Hi", "title": "Chat", place: WRITTEN}
    save_thread("hit", turn(texts["question"], texts["answer"]), user, title=texts["title"])
    save_thread("miss", turn("Jose 🙂 did not, 500"), user, title="Jose 🙂 did not, 500")

    for query in TYPED:
        assert by_staff(query) == by_owner(query) == {"hit"}, query
    assert by_staff("m_ller") == by_owner("m_ller") == by_owner("jose tea") == set()


def test_owners_names_and_comments_are_folded_too(user, stranger, by_staff):
    type(user).objects.filter(pk=user.pk).update(last_name="de González")
    save_thread("named", turn("Kettle"), user)
    rated = save_thread("rated", turn("Kettle"), stranger)
    Feedback.objects.create(thread=rated, message_id="m", rating="down", comment="ÄRGERLICH")

    assert by_staff("Gonzalez") == by_staff('"de gonzalez" kettle') == {"named"}
    assert by_staff("ärgerlich") == {"rated"}


def test_an_owner_finds_only_what_stands_in_their_own_chats(
    any_store, user, stranger, owner, by_staff, by_owner
):
    chat.ask("theirs", "A kettle", user=stranger)
    chat.ask("t", "A teapot", user=user)
    chat.ask("t", "A kettle", user=user)
    edit(owner, 2, "A samovar")

    assert by_owner("teapot samovar") == by_staff("teapot samovar kettle") == {"t"}
    assert by_owner("kettle") == set()


def test_reasoning_is_for_staff_to_find(any_store, user, by_staff, by_owner):
    chat.ask("t", script(think("ponder"), say("Yes")), user=user)
    messages = chat.get_messages("t")
    save_thread("u", [*turn("Well?")[:1], *messages[1:]], user)

    assert "u" in by_staff("ponder") & by_owner("yes")
    assert "u" not in by_owner("ponder")


def test_a_hit_names_its_message_and_words(any_store, user, owner):
    said = "Lange Rede, kurzer Sinn: die Übergabe ist am Montag"
    messages = [*turn("Montag?", said), *turn("Bis Montag")]
    save_thread("said", messages, user)
    save_thread("titled", turn("Hello"), user, title="Übergabe am Montag")

    found = owner.get("/chat/threads/", {"q": "ubergabe MONTAG"}).json()["threads"]

    assert {row["id"]: row["match"] for row in found} == {
        "titled": None,
        "said": {
            "messageId": transcript.entries(messages)[1].id,
            "words": ["Übergabe", "Montag"],
            "excerpt": "…urzer Sinn: die Übergabe ist am Montag",
        },
    }
    assert owner.get("/chat/threads/", {"q": " ".join("abcdefghijk")}).status_code == 400


def test_the_oldest_of_many_matches_is_found(user, staff, by_staff):
    save_thread("oldest", turn("kettle teapot"), user)
    text = history.dump(turn("kettle"))
    Thread.objects.bulk_create(Thread(pk=f"t{n}", conversation=text) for n in range(1100))

    assert by_staff("kettle teapot") == {"oldest"}
    assert signed_in(staff).get(THREADS, {"q": "kettle"}).context["cl"].result_count == 1101


def test_a_turn_folds_only_its_own_words_and_a_search_folds_none(user, by_staff, monkeypatch):
    chat.ask("t", "Ünö", user=user)
    folded = []
    monkeypatch.setattr(words, "fold", lambda text: folded.append(text) or text)

    chat.ask("t", "two")

    assert by_staff("uno two") == {"t"}
    assert folded == ["two", "You said: two"]


@pytest.mark.parametrize("how", ["store", "update"])
def test_a_write_from_outside_is_followed(user, by_staff, how):
    chat.ask("t", "Hello", user=user)
    chat.ask("t", "A secret")
    text = history.dump(turn("Redacted"))

    if how == "store":
        async_to_sync(get_store().save)("t", text)
        assert not Passage.objects.exists()
    else:
        Thread.objects.update(conversation=text)
    chat.ask("t", "Thanks")

    assert by_staff("redacted thanks") == {"t"}
    assert by_staff("secret") == set()
    assert not index.outdated(Thread.objects.all())


@pytest.mark.parametrize("how", ["save", "save one field", "update", "bulk_update"])
@pytest.mark.parametrize("title", ["", "By the site"])
def test_words_that_the_site_overwrites_are_gone_at_once(user, by_staff, how, title):
    chat.ask("t", "Hello 4111zz", user=user)
    chat.ask("t", "Card 4111zz")
    if title:
        Thread.objects.update(title=title)
    thread = Thread.objects.get()
    thread.conversation = thread.conversation.replace("4111zz", "XXXXXX")

    if how == "update":
        holding = Thread.objects.filter(conversation__contains="4111zz")
        holding.update(conversation=thread.conversation)
    elif how == "bulk_update":
        Thread.objects.bulk_update([thread], ["conversation"])
    else:
        thread.save(update_fields=None if how == "save" else ["conversation"])

    assert not Passage.objects.filter(text__contains="4111zz")
    assert (by_staff("4111zz"), by_staff("hello xxxxxx")) == (set(), {"t"})
    assert Thread.objects.get().title == (title or "Hello XXXXXX")


def test_the_command_rebuilds_even_what_looks_current(user, by_staff):
    chat.ask("t", "Hello", user=user)
    chat.ask("t", "Card 4111")
    change = "conversation = REPLACE(conversation, '4111', 'ZZZZ')"
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {Thread._meta.db_table} SET {change}")

    assert "1 thread." in command("rebuild_search")

    assert by_staff("zzzz") == {"t"}
    assert not Passage.objects.filter(text__contains="4111")


def test_an_edit_leaves_the_passages_of_archived_turns_as_they_are(user, owner, by_staff):
    chat.ask("t", "A kettle", user=user)
    edit(owner, 0, "A teapot")
    kettles = Passage.objects.filter(text__contains="kettle").values_list("pk", flat=True)
    [first] = kettles.all()

    edit(owner, 0, "A cup")

    assert list(kettles.all()) == [first]
    assert by_staff("kettle teapot cup") == {"t"}


def test_imported_threads_have_their_search_text(user, owner, by_staff, tmp_path):
    chat.ask("t", "A kettle", user=user)
    edit(owner, 0, "A teapot")
    passages = Passage.objects.values_list("thread", "staff_only", "text")
    before = set(passages.all())
    command("export_threads", "--output", tmp_path / "all")
    Thread.objects.all().delete()
    assert not passages.all()

    command("import_threads", tmp_path / "all")

    assert set(passages.all()) == before
    assert not index.outdated(Thread.objects.all())


class Reversed(DjangoConversationStore):
    async def load(self, thread_id):
        text = await super().load(thread_id)
        return text and text[::-1]

    async def save(self, thread_id, conversation):
        await super().save(thread_id, conversation[::-1])


def test_no_search_text_is_kept_beside_a_sites_own_store(user, owner, by_staff, settings):
    chat.ask("earlier", "Hello", user=user)
    settings.CONVERSATION_KIT_STORE = f"{__name__}.Reversed"
    assert "no search text" in command("rebuild_search")

    chat.ask("t", "A kettle", user=user)
    edit(owner, 0, "A teapot")

    assert by_staff("kettle teapot") == {"t"}
    assert not Passage.objects.exists()
