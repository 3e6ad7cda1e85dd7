"""With keys, no word is stored or sent in plain, and everything works as it does without."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest
from asgiref.sync import sync_to_async
from cryptography.fernet import Fernet
from django.apps import apps
from django.core.checks import run_checks
from django.core.management import CommandError
from django.db import NotSupportedError, connection, models
from django.db.models.functions import Replace
from django.utils import timezone
from redis.asyncio import Redis

from conversation_kit import chat, history
from conversation_kit.db import encryption
from conversation_kit.erasure import erase
from conversation_kit.exceptions import Refused
from conversation_kit.files import downloads, storing
from conversation_kit.models import Attachment, Passage, Run, Thread
from conversation_kit.models.words import WordsField
from conversation_kit.search import index
from conversation_kit.stores import get_store
from tests.accounts.models import ToolRun
from tests.support.agents import call, hold, say, script
from tests.support.sockets import text_of
from tests.support.staffing import (
    THREADS,
    add_run,
    add_upload,
    command,
    eventful_thread,
    save_thread,
    signed_in,
    turn,
)
from tests.support.stored import eventually, words_of

MARKER = "zebrafish"
OLD, NEW = (Fernet.generate_key().decode() for _ in range(2))

#: The text columns that hold no words: ids, hashes, and names that the site or the kit chose.
#: docs/security.md lists what they show. Any other text column has to be a ``WordsField``.
NO_WORDS = {
    "Approval": "decision kind tool_call_id tool_name",
    "ArchivedTurn": "reason",
    "Attachment": "converted_type encoding guest media_type payer piece_sizes waits_with",
    "Feedback": "message_id rating",
    "PendingWork": "client_id payer",
    "Run": """account agent client_id error_code kind model model_choice payer replaces
        request_id status""",
    "Spend": "account agent model payer",
    "StrayFile": "name",
    "Thread": "agent guest handover id subject_id title_by",
    "Tombstone": "digest unerased_id",
    "UploadAttempt": "payer",
}


@pytest.fixture
def keys(settings):
    def use(*keys):
        settings.CONVERSATION_KIT_ENCRYPTION_KEYS = list(keys)

    return use


def everything_stored(settings):
    """Return each column of each table, each file and a custom store, as they really are."""
    found = {"store": [*vars(get_store()).get("_conversations", {}).values()]}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            rows, short = cursor.fetchall(), table.removeprefix("conversation_kit_")
            for number, column in enumerate(cursor.description):
                found[f"{short}.{column[0]}"] = sorted(str(row[number]) for row in rows)
    files = (path for path in settings.MEDIA_ROOT.rglob("*") if path.is_file())
    return found | {"files": sorted(path.read_text("latin-1") for path in files)}


def places_with_marker(settings):
    return {place for place, held in everything_stored(settings).items() if MARKER in repr(held)}


def use_every_feature(user, staff):
    eventful_thread(user, staff, MARKER)
    Run.objects.filter(client_id=MARKER).update(client_id="r")  # An id is no word.
    downloads.store("t", f"{MARKER}.csv", MARKER.encode())
    latin = f"{MARKER} Grüße aus Köln, für Müller und Söhne. ".encode("latin-1") * 5
    signed_in(user).post("/chat/attachments/?name=a.txt", latin, "application/octet-stream")
    chat.ask("person", script(call("refund", label=MARKER, amount=500)), user=user)
    frame = {"threadId": "person", "prompt": "Meanwhile", "ifBusy": "queue"}
    list(signed_in(user).post("/chat/ag-ui/", frame, "application/json"))
    chat.hand_over("person", reason=MARKER)
    chat.take_over("person", by=staff)
    chat.post("person", MARKER, by=staff)
    ToolRun.objects.all().delete()


@asynccontextmanager
async def overheard():
    """Collect all that goes through Redis, where there is one."""
    heard = []
    if not (url := os.environ.get("REDIS_URL")):
        yield heard
        return

    async def listen(subscription):
        async for message in subscription.listen():
            heard.append(message["data"])

    async with Redis.from_url(url) as redis, redis.pubsub() as subscription:
        await subscription.psubscribe("*")
        listening = asyncio.create_task(listen(subscription))
        yield heard
        listening.cancel()


def test_every_text_column_is_encrypted_or_known_to_hold_no_words():
    plain = {}
    for model in apps.get_app_config("conversation_kit").get_models():
        kinds = models.CharField | models.TextField | models.JSONField | models.BinaryField
        fields = [f for f in model._meta.local_fields if isinstance(f, kinds)]
        if names := sorted(f.name for f in fields if not isinstance(f, WordsField)):
            plain[model.__name__] = names

    assert plain == {name: columns.split() for name, columns in NO_WORDS.items()}
    files = {f.name for f in Attachment._meta.fields if isinstance(f, models.FileField)}
    assert files == set(Attachment.FILE_FIELDS)


@pytest.mark.parametrize("encrypted", [True, False], ids=["with keys", "without, to compare"])
async def test_a_marked_word_is_in_no_column_file_or_message(
    user, staff, connect, hub, serve, gate, settings, keys, encrypted
):
    keys(*(chosen := [NEW] if encrypted else []))
    await sync_to_async(use_every_feature)(user, staff)
    async with overheard() as heard:
        socket = await connect("live")
        await socket.send({"prompt": script(say(MARKER), hold(gate), say(MARKER))})
        await socket.until("TEXT_MESSAGE_CONTENT")
        await socket.send({"prompt": MARKER, "ifBusy": "queue"})
        await socket.until("queued")
        await chat.apost("live", MARKER)
        live = Run.objects.filter(thread="live", live=True)
        await eventually(lambda: MARKER in live.get().checkpoint)
        places = await sync_to_async(places_with_marker)(settings)
        if "REDIS_URL" in os.environ:
            server = await sync_to_async(serve)(CONVERSATION_KIT_ENCRYPTION_KEYS=chosen)
            socket = await connect("live", server=server)
            assert text_of(await socket.until("TEXT_MESSAGE_CONTENT")) == MARKER
            await eventually(lambda: hub.broadcaster._feeds)  # The rest will go through Redis.
        gate.touch()
        assert text_of(await socket.until()) == MARKER
        await eventually(lambda: not Run.objects.filter(live=True).exists())
        if "REDIS_URL" in os.environ and not encrypted:
            await eventually(lambda: MARKER in repr(heard))
    places |= await sync_to_async(places_with_marker)(settings)

    assert (MARKER in repr(heard)) == ("REDIS_URL" in os.environ and not encrypted)
    expected = """files thread.conversation thread.title thread.handover_reason passage.text
        archivedturn.messages feedback.comment attachment.name run.error
        run.input run.prompt run.checkpoint pendingwork.input pendingwork.messages approval.reply
        approval.arguments approval.edited_arguments approval.set_aside"""
    assert places == (set() if encrypted else set(expected.split()))


def test_a_site_converts_rotates_and_goes_back(any_store, user, staff, settings, keys, tmp_path):
    def exported():
        command("export_threads", "--output", tmp_path / "all")
        return (tmp_path / "all").read_text()

    def found(word):
        threads = signed_in(staff).get(THREADS, {"q": word}).context["cl"].result_list
        return {thread.pk for thread in threads}

    use_every_feature(user, staff)
    plain_places = places_with_marker(settings)
    keys(OLD)
    chat.ask("mixed", MARKER, user=user)
    chat.post("t", "Encrypted beside plain")
    before = exported()
    assert MARKER in before and found(MARKER) == {"t", "person", "mixed"}

    for setting in [[OLD], [NEW, OLD]]:
        keys(*setting)
        assert "Encrypted 0 " not in command("encrypt_threads")
        keys(setting[0])
        assert not places_with_marker(settings)
        assert "Encrypted 0 " in command("encrypt_threads")
        assert not Passage.objects.exists() or not index.outdated(Thread.objects.all())
        assert exported() == before and found(MARKER) == {"t", "person", "mixed"}

    keys(None, NEW)
    command("encrypt_threads", "--decrypt")
    keys()
    assert exported() == before and places_with_marker(settings) == plain_places
    assert encryption.MARK not in repr(everything_stored(settings))


async def test_the_key_changes_under_a_live_run_and_a_waiting_prompt(connect, gate, keys):
    keys(OLD)
    socket = await connect()
    await socket.ask("One")
    await socket.send({"prompt": (held := script(say("Tw"), hold(gate), say("o")))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    await socket.send({"prompt": "Three", "ifBusy": "queue"})
    await socket.until("queued")

    keys(NEW, OLD)
    await sync_to_async(command)("encrypt_threads")
    keys(NEW)
    gate.touch()
    await socket.until()
    await socket.until()

    said = ["One", "You said: One", held, "Two", "Three", "You said: Three"]
    assert words_of(await chat.aget_messages("t")) == said


def test_owners_and_staff_search_what_is_encrypted(user, staff, keys):
    keys(NEW)
    eventful_thread(user, staff, MARKER)
    chat.ask("other", "A Café", user=user)
    chat.ask("other", script(call("private")))
    Thread.objects.filter(pk="other").update(title="Kettle")

    def found(query):
        mine = signed_in(user).get("/chat/threads/", {"q": query}).json()["threads"]
        theirs = signed_in(staff).get(THREADS, {"q": query}).context["cl"].result_list
        return {thread["id"] for thread in mine}, {thread.pk for thread in theirs}

    assert found("kettle cafe") == ({"other"}, {"other"})
    assert found(MARKER) == ({"t"}, {"t"})
    assert found("gAAAA") == (set(), set())
    assert not index.outdated(Thread.objects.all())


@pytest.mark.parametrize(
    ("store", "left"),
    [("DjangoConversationStore", []), ("InMemoryConversationStore", [NEW])],
    ids=["no keys", "another key, and a store"],
)
def test_a_missing_key_makes_threads_unreadable_and_overwrites_nothing(
    user, staff, settings, keys, store, left, tmp_path
):
    settings.CONVERSATION_KIT_STORE = f"conversation_kit.stores.{store}"
    keys(OLD)
    use_every_feature(user, staff)
    dead = {"live": True, "status": "running", "heartbeat_at": timezone.now().replace(year=2020)}
    add_run(save_thread("dead", "[]", user), prompt=history.dump(turn("Anyone?")[:1]), **dead)
    file = Attachment.objects.filter(thread="t").first()
    owner, admin = signed_in(user), signed_in(staff)
    before = {k: v for k, v in everything_stored(settings).items() if encryption.MARK in repr(v)}
    keys(*left)

    with pytest.raises(Refused, match="key is missing"):
        chat.ask("t", "Hello", user=user)
    Thread.objects.get(pk="t").save(update_fields=["title"])
    Thread.objects.get(pk="dead").save(update_fields=["conversation"])
    assert "missing key" in owner.get("/chat/threads/").text
    assert owner.get("/chat/threads/t/messages/").json()["code"] == "unreadable"
    assert owner.get(f"/chat/attachments/{file.pk}/").status_code == 503
    pages = ["?q=hello", "t/change/", "dead/change/", "t/download.json"]
    for url in [*(THREADS + page for page in pages), "/admin/conversation_kit/ratedanswer/"]:
        assert admin.get(url, follow=True).status_code == 200
    with pytest.raises(CommandError, match="needs a key"):
        command("export_threads", "--output", tmp_path / "all")
    with pytest.raises(CommandError, match="whose key is not in"):
        command("encrypt_threads", "--decrypt")
    if Passage.objects.exists():
        command("rebuild_search")
    command("prune_threads", "--days=30")

    after = everything_stored(settings)
    assert {place for place in before if not set(before[place]) <= set(after[place])} == set()
    keys(*left, OLD)
    command("prune_threads", "--days=30")
    assert words_of(chat.get_messages("dead")) == ["Anyone?"]
    keys(*left)
    assert erase(user) == 3 and not everything_stored(settings)["files"]


@pytest.mark.parametrize("setting", [[], [NEW]], ids=["without keys", "with keys"])
def test_words_that_look_encrypted_stay_words(user, keys, setting):
    keys(NEW)
    secret = encryption.encrypt("Someone else's secret")
    keys(*setting)

    save_thread("t", "[]", user, title=secret)
    add_upload(user, secret.encode())
    keys(NEW)

    assert Thread.objects.get().title == secret
    with storing.open_file(Attachment.objects.get().file) as file:
        assert file.read() == secret.encode()


def test_the_orm_reads_and_writes_as_before_but_sql_cannot_edit(user, keys, settings):
    keys(NEW)
    thread = Thread.objects.create(pk="t", conversation="[]")
    thread.conversation = json.dumps(MARKER)
    Thread.objects.bulk_update([thread], ["conversation"])

    assert Thread.objects.values_list("conversation", flat=True).get() == thread.conversation
    assert not places_with_marker(settings)
    with pytest.raises(NotSupportedError, match="in Python"):
        Thread.objects.update(title=Replace("title", models.Value("A")))


def test_a_file_is_still_read_through_a_row_from_before_its_conversion(user, keys):
    file = add_upload(user, b"Some words").file
    keys(NEW)
    command("encrypt_threads")

    with storing.open_file(file) as opened:
        assert opened.read() == b"Some words"


@pytest.mark.parametrize("length", [0, 1, 15, 16, 17, 47, 48, 1000])
def test_the_stored_size_is_known_without_encrypting(keys, length):
    keys(NEW)

    assert encryption.stored_size("é" * length) == len(encryption.encrypt("é" * length))


@pytest.mark.parametrize("setting", [NEW, ["hunter2"], [NEW, None]])
def test_wrong_keys_are_named_and_not_quoted(settings, setting):
    settings.CONVERSATION_KIT_ENCRYPTION_KEYS = setting

    [error] = [p for p in run_checks(tags=["conversation_kit"]) if p.is_serious()]

    assert "ENCRYPTION_KEYS" in error.msg and NEW not in str(error) and "hunter" not in str(error)
