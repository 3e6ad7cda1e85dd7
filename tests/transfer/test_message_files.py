import json

import pytest
from django.core.management import CommandError

from conversation_kit import chat, history
from conversation_kit.models import Run, Thread
from tests.support.staffing import HISTORIES, command, eventful_thread, load_text, turn
from tests.support.stored import parts_of

CLEAN = history.dump(turn("Un café\u2028注文"))
INDENTED = json.dumps(json.loads(CLEAN), indent=2)


@pytest.fixture
def run_import(user, tmp_path):
    def run_import(data, *arguments):
        (tmp_path / "chat.json").write_bytes(data if isinstance(data, bytes) else data.encode())
        return command("import_threads", tmp_path / "chat.json", "--owner", user.email, *arguments)

    return run_import


@pytest.mark.parametrize(
    "saved", [CLEAN, INDENTED, "\ufeff" + CLEAN, "\r\n" + INDENTED.replace("\n", "\r\n") + "\r\n"]
)
def test_as_people_save_it(any_store, run_import, user, saved):
    run_import(saved)

    assert "1 already here" in run_import(CLEAN)
    thread = Thread.objects.get(owner=user, title="Un café 注文")
    assert load_text(thread.pk) == CLEAN


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: path.stem)
def test_an_older_history_goes_on(run_import, path):
    run_import(path.read_bytes())

    assert chat.ask(Thread.objects.get().pk, "Hello").text == "You said: Hello"


@pytest.mark.parametrize(
    ("saved", "fault"),
    [
        ("[]", "holds no messages"),
        ("Hello", "neither an export nor"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ('[\n{"kind":\n}]', "line 3: Invalid JSON"),
        (CLEAN[:-1] + ',\n\n{"role": "x"}]', "line 3: Not a Pydantic AI message"),
        ('{\n"format": 1}', "this is indented"),
    ],
)
def test_a_bad_file_names_its_cause(run_import, saved, fault):
    with pytest.raises(CommandError, match=f"chat.json, .*{fault}"):
        run_import(saved)

    assert not Thread.objects.exists()


def test_a_file_past_the_limit(run_import, settings):
    settings.CONVERSATION_KIT_MAX_THREAD_BYTES = 100

    with pytest.raises(CommandError, match="larger than a thread may be"):
        run_import(CLEAN)


@pytest.mark.parametrize("form", ["messages", "export"])
def test_an_untrusted_file_keeps_only_words(run_import, user, staff, stranger, tmp_path, form):
    eventful_thread(stranger, staff)
    command("export_threads", "--output", tmp_path / "export")
    data = load_text("t") if form == "messages" else (tmp_path / "export").read_bytes()

    run_import(data, "--sanitize")

    thread = Thread.objects.get(owner=user)
    messages = chat.get_messages(thread.pk)
    assert {part.part_kind for m in messages for part in m.parts} == {"user-prompt", "text"}
    assert parts_of(messages, "text")
    assert all(history.marks(message)["client_supplied"] for message in messages)
    assert not Run.objects.filter(thread=thread).exists()
    assert "1 already here" in run_import(data, "--sanitize")
