"""The manual's helpdesk, tried from another organization through every transport and route."""

import re
import uuid
from types import SimpleNamespace

import pytest
from asgiref.sync import sync_to_async
from django.contrib import admin
from django.core.files.base import ContentFile
from pydantic_ai import BinaryContent

from conversation_kit import chat, history, usage
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.history import transcript
from conversation_kit.models import ArchivedTurn, Attachment, Feedback, Thread
from conversation_kit.urls import urlpatterns
from tests.helpdesk import assistants
from tests.support import agents
from tests.support.agents import call, script
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.servers import ROOT
from tests.support.staffing import PNG, THREADS, save_thread, signed_in, turn


@pytest.fixture
def secret(acme, zenith, use_agent, monkeypatch):
    """Acme's thread, with a file, a rating, an open approval and a waiting prompt."""
    use_agent(assistants.Helpdesk)
    monkeypatch.setitem(assistants.MODELS, "fast", agents.model)
    picture = turn(["Look", BinaryContent(PNG, media_type="image/png")])
    save_thread("t", picture, acme.customer, subject=acme.ticket, title="A secret")
    file = ContentFile(b"secret", name="secret.txt")
    chat.ask("t", "A secret", files=[file], user=acme.customer, subject=acme.ticket)
    question, *_, answer = transcript.entries(chat.get_messages("t"))
    Feedback.objects.create(thread_id="t", message_id=answer.id, rating="up", comment="secret")
    [approval] = chat.ask("t", script(call("change_summary", summary="secret"))).interrupts
    chat.submit("t", "A waiting secret", run_id="w")
    replaced = history.dump(turn("An earlier secret"))
    ArchivedTurn.objects.create(thread_id="t", position=0, messages=replaced)
    return SimpleNamespace(question=question.id, answer=answer.id, approval=approval.id)


def owners_requests(secret, ticket):
    """One request for each route that names a thread, a file or a subject."""
    thread, about = "/chat/threads/t/", f"?subject={ticket.pk}"
    asked = [{"id": "q", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]
    return {
        "chat": ("get", f"/chat/{about}", None),
        "options": ("get", f"/chat/options/{about}", None),
        "threads": ("get", f"/chat/threads/{about}", None),
        "thread": ("patch", thread, {"title": "Renamed"}),
        "download": ("get", f"{thread}download.md", None),
        "messages": ("get", f"{thread}messages/", None),
        "waiting": ("get", f"{thread}waiting/w/", None),
        "versions": ("get", f"{thread}versions/", None),
        "version": ("get", f"{thread}messages/{secret.question}/versions/1/", None),
        "approval": ("get", f"{thread}approvals/{secret.approval}/", None),
        "feedback": ("put", f"{thread}messages/{secret.answer}/feedback/", {"rating": "down"}),
        "text": ("get", f"{thread}messages/{secret.answer}/text/", None),
        "file": ("get", f"{thread}messages/{secret.question}/files/0/", None),
        "attachment": ("get", f"/chat/attachments/{Attachment.objects.get().pk}/", None),
        "ag_ui": ("post", "/chat/ag-ui/", {"threadId": "t", "runId": "r", "messages": []}),
        "ai_sdk_messages": ("get", "/chat/ai-sdk/t/messages", None),
        "ai_sdk_stream": ("get", "/chat/ai-sdk/t/stream", None),
        "ai_sdk_stop": ("post", "/chat/ai-sdk/t/stop", {}),
        "ai_sdk": ("post", f"/chat/ai-sdk/{about}", {"id": "new", "messages": asked}),
    }


def statuses(person, requests):
    client, found = signed_in(person), {}
    for name, (method, url, body) in requests.items():
        options = {} if body is None else {"data": body, "content_type": "application/json"}
        response = getattr(client, method)(url, **options)
        response.getvalue()
        found[name] = response.status_code
    return found


@pytest.mark.parametrize("name", ["models", "assistants", "admin"])
def test_the_manual_shows_this_code(name):
    code = (ROOT / "tests" / "helpdesk" / f"{name}.py").read_text()

    assert f"# helpdesk/{name}.py\n{code}```" in (ROOT / "docs" / "tenants.md").read_text()


def test_every_route_is_the_owners_alone_while_they_belong(secret, acme, zenith):
    requests = owners_requests(secret, acme.ticket)
    assert {url.name for url in urlpatterns} - requests.keys() == {"session", "attachments"}

    for outsider in [zenith.customer, zenith.staff]:
        assert statuses(outsider, requests) == dict.fromkeys(requests, 404)
    allowed = statuses(acme.customer, requests)
    assert {name for name, status in allowed.items() if status >= 400} == set()
    acme.row.members.remove(acme.customer)
    assert statuses(acme.customer, requests) == dict.fromkeys(requests, 404)


def test_the_admin_keeps_organizations_apart(secret, acme, zenith):
    routes = {url.name for url in admin.site.get_model_admin(Thread).get_urls() if url.name}
    pages = {
        "change": "change/",
        "history": "history/",
        "delete": "delete/",
        "download": "download.md",
    }
    actions = {name: f"{name}/" for name in ["stop", "take_over", "reply", "hand_back"]}
    actions["decide"] = f"approvals/{secret.approval}/"
    named = {name.removeprefix("conversation_kit_thread_") for name in routes}
    assert named - {"changelist", "add"} == pages.keys() | actions.keys()
    lists = [
        f"/admin/conversation_kit/{name}/" for name in ["thread", "inboxthread", "ratedanswer"]
    ]
    lists += [f"{THREADS}?q=secret", "/admin/conversation_kit/usage/"]
    form = {"decision": "approve", "text": "Hello", "post_id": uuid.uuid4()}
    theirs, ours = signed_in(zenith.staff), signed_in(acme.staff)

    for path in pages.values():
        assert "A secret" not in theirs.get(f"{THREADS}t/{path}", follow=True).text
        assert theirs.get(f"{THREADS}t/{path}").status_code in {302, 404}
        assert ours.get(f"{THREADS}t/{path}").status_code == 200
    for path in actions.values():
        assert theirs.post(f"{THREADS}t/{path}", form).status_code == 404
    for url in lists:
        sign = re.compile(f"thread/t/change|org-{acme.row.pk}")
        assert not sign.search(theirs.get(url).text) and sign.search(ours.get(url).text)
    ours.post(f"{THREADS}t/{actions['decide']}", form)
    acme.ticket.refresh_from_db()
    assert acme.ticket.summary == "secret"


async def test_sockets_and_python_keep_them_apart(secret, acme, zenith, connect):
    for thread_id, query in [("t", ""), ("new", f"subject={acme.ticket.pk}")]:
        socket = await connect(thread_id, who=zenith.customer, query=query, join=False)
        assert await socket.close_code() == 4404
    for function in [chat.aask, chat.asubmit, chat.apost]:
        for thread_id, subject in [("t", None), ("new", acme.ticket)]:
            with pytest.raises(ThreadNotFound):
                await function(thread_id, "Hi", user=zenith.customer, subject=subject)
    for attempt in [
        chat.aapprove("t", secret.approval, by=zenith.staff),
        chat.adeny("t", secret.approval, by=zenith.staff),
        chat.apost("t", "Hi", by=zenith.staff),
        chat.atake_over("t", by=zenith.staff),
    ]:
        with pytest.raises(ThreadNotFound):
            await attempt
    assert await sync_to_async(list)(Thread.objects.values_list("pk", "handover")) == [("t", "")]


def test_each_organization_has_its_own_budget(secret, acme, zenith):
    type(acme.row).objects.update(monthly_tokens=1)

    with pytest.raises(Refused, match="shared usage limit"):
        chat.ask("colleague", "Hi", user=acme.staff, subject=acme.ticket)
    chat.ask("other", "Hi", user=zenith.customer, subject=zenith.ticket)

    assert "You help zenith" in agents.requests[-1][-1].instructions
    runs = {key: total.runs for key, total in usage.totals("account").items()}
    assert runs == {f"org-{acme.row.pk}": 2, f"org-{zenith.row.pk}": 1}
