"""Every way that Django offers to delete a thread, and a storage that fails meanwhile."""

from datetime import timedelta
from pathlib import Path

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext, isolate_apps
from django.utils import timezone

from conversation_kit import chat, signals
from conversation_kit.erasure import erase
from conversation_kit.models import (
    Attachment,
    InboxThread,
    Run,
    StrayFile,
    Thread,
    Tombstone,
)
from tests.accounts.models import Account
from tests.helpdesk.models import Organization, Ticket
from tests.support.http import turn
from tests.support.staffing import (
    add_run,
    add_upload,
    command,
    eventful_thread,
    load_text,
    reads_conversations,
    save_thread,
    signed_in,
)
from tests.support.stored import words_of


def proxy_of(model):
    with isolate_apps():
        meta = type("Meta", (), {"proxy": True, "app_label": "accounts"})
        return type("Proxy", (model,), {"Meta": meta, "__module__": __name__})


def files_in(settings):
    return [path for path in settings.MEDIA_ROOT.rglob("*") if path.is_file()]


WAYS = {
    "an instance": lambda user: Thread.objects.only("pk").get().delete(),
    "a queryset": lambda user: Thread.objects.all().delete(),
    "a related manager": lambda user: user.conversation_threads.all().delete(),
    "the kit's proxy": lambda user: InboxThread.objects.all().delete(),
    "a site's proxy": lambda user: proxy_of(Thread).objects.only("pk").get().delete(),
    "the owner": lambda user: user.delete(),
    "a queryset of users": lambda user: Account.objects.all().delete(),
    "a proxy of the owner": lambda user: proxy_of(Account).objects.get().delete(),
    "the subject": lambda user: Ticket.objects.get().delete(),
    "the subject's relation": lambda user: Ticket.objects.get().threads.clear(),
    "what the subject belongs to": lambda user: Organization.objects.all().delete(),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_deleting_is_whole(any_store, user, settings, way):
    ticket = Ticket.objects.create(organization=Organization.objects.create())
    thread = save_thread("t", "[]", user, subject=ticket)
    add_run(thread, live=True, status="running", prompt="A secret")
    add_upload(user, thread=thread)
    heard = []

    def receiver(thread_id, **kwargs):
        heard.append(thread_id)

    signals.thread_deleted.connect(receiver)
    with CaptureQueriesContext(connection) as queries:
        WAYS[way](user)

    assert not reads_conversations(q for q in queries if q["sql"].startswith("SELECT"))
    assert Tombstone.covers("t") and heard == ["t"]
    assert Run.objects.values_list("status", "live", "prompt").get() == ("stopped", None, "")
    assert load_text("t") is None and not files_in(settings) and not StrayFile.objects.exists()


def test_a_deletion_that_is_rolled_back_leaves_all_and_can_be_repeated(user, settings):
    add_upload(user, thread=save_thread("t", "[]", user))
    with transaction.atomic():
        Thread.objects.all().delete()
        transaction.set_rollback(True)
    command("prune_threads", "--days=30")
    assert files_in(settings) and not Tombstone.covers("t")

    Thread.objects.all().delete()

    assert Tombstone.covers("t") and not files_in(settings)


def test_deleting_a_user_in_the_admin_reads_no_conversation(user, staff):
    eventful_thread(user, staff)
    Thread.objects.bulk_create(Thread(pk=n, owner=user, conversation="[]") for n in range(200))
    admin, url = signed_in(staff), f"/admin/accounts/account/{user.pk}/delete/"

    with CaptureQueriesContext(connection) as queries:
        assert "Threads: 201" in admin.get(url).text
        assert admin.post(url, {"post": "yes"}).status_code == 302

    # The admin joins a site's own rows to their threads, and here there are none.
    assert not reads_conversations(q for q in queries if "sharelink" not in q["sql"])
    assert len(queries) < 100
    assert Tombstone.objects.count() == 201


def test_a_deleted_id_never_takes_a_seed(user):
    chat.ask("t", "A secret", user=user)
    Thread.objects.all().delete()
    Tombstone.objects.update(deleted_at=timezone.now() - timedelta(days=400))
    command("prune_threads", "--days=30")
    body = turn("Still there?")
    body["messages"][:0] = [
        {"id": "1", "role": "user", "content": "A secret"},
        {"id": "2", "role": "assistant", "content": "You said: A secret"},
    ]

    list(signed_in(user).post("/chat/ag-ui/", body, "application/json").streaming_content)

    assert words_of(chat.get_messages("t")) == ["Still there?", "You said: Still there?"]


def fail(*args):
    raise ConnectionError


@pytest.mark.parametrize("later", ["erase", "prune_threads"])
def test_a_file_that_the_storage_kept_goes_at_a_later_try(user, settings, monkeypatch, later):
    add_upload(user, thread=save_thread("t", "[]", user))
    with monkeypatch.context() as patch:
        patch.setattr(FileSystemStorage, "delete", fail)
        assert signed_in(user).delete("/chat/threads/t/").status_code == 204
        with pytest.raises(ConnectionError):
            erase(user)
    assert files_in(settings)

    erase(user) if later == "erase" else command("prune_threads", "--days=30")

    assert not files_in(settings) and not StrayFile.objects.exists()


def upload(client, data=b"Some words"):
    return client.post("/chat/attachments/?name=a.txt", data, "application/octet-stream")


def test_a_disk_that_fills_leaves_no_part_of_an_upload(user, settings, monkeypatch):
    def fill(storage, name, content):
        (path := Path(storage.path(name))).parent.mkdir(parents=True)
        path.write_bytes(content.read(4))
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(FileSystemStorage, "_save", fill)

    response = upload(signed_in(user))

    assert (response.status_code, response.json()["code"]) == (503, "unavailable")
    assert not (files_in(settings) or Attachment.objects.exists() or StrayFile.objects.exists())


def test_a_file_that_a_crash_left_is_pruned_and_one_that_is_held_is_not(user, settings):
    client = signed_in(user)
    upload(client)
    assert not StrayFile.objects.exists()
    held = Attachment.objects.get().file
    for name in [held.name, held.storage.save("conversation_kit/left", ContentFile(b"x"))]:
        StrayFile.objects.create(name=name)

    command("prune_threads", "--days=30")

    assert files_in(settings) == [Path(held.path)]


def test_discarded_and_refused_uploads_count_toward_the_rate(user, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = settings.CONVERSATION_KIT_MAX_ATTACHMENTS = 2
    client = signed_in(user)

    assert client.delete(upload(client).json()["url"]).status_code == 204
    assert upload(client, b"%PDF-1.7 damaged").status_code == 400

    assert upload(client).status_code == 429


def test_one_owners_uploads_have_a_quota(user, stranger, settings):
    settings.CONVERSATION_KIT_MAX_STORED_BYTES = 25
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    client = signed_in(user)
    add_upload(user, thread=save_thread("t", "[]", user))

    answers = [upload(client) for _ in range(2)]

    assert [answer.status_code for answer in answers] == [201, 413]
    assert answers[1].json()["code"] == "too_large"
    assert upload(signed_in(stranger)).status_code == 201
    Thread.objects.all().delete()
    assert upload(client).status_code == 201
    settings.CONVERSATION_KIT_MAX_STORED_BYTES = None
    assert upload(client).status_code == 201
