import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.views import LoginView
from django.template import Context, Template
from django.test import Client
from django.urls import path, reverse
from django.utils import timezone

from conversation_kit import chat
from conversation_kit.history import transcript
from conversation_kit.models import Feedback, Thread
from tests import urls
from tests.support.agents import SYSTEM_PROMPT, call, script
from tests.support.staffing import save_thread, signed_in, turn

JSON = "application/json"
ANSWER = "/chat/threads/t/messages/m1-assistant-1/"
CHANGES = [
    ("patch", "/chat/threads/t/", {"title": "New"}),
    ("delete", "/chat/threads/t/", {}),
    ("put", f"{ANSWER}feedback/", {"rating": "up"}),
]
READS = ["/chat/threads/t/messages/", "/chat/threads/t/download.md", f"{ANSWER}text/"]
ROUTES = [*CHANGES, *(("get", url, {}) for url in READS)]


@pytest.fixture
def owner(user):
    save_thread("t", turn("Hello"), user, title="Hello")
    return signed_in(user)


@pytest.mark.parametrize(("method", "url", "data"), ROUTES)
def test_a_route_is_its_owners_alone(any_store, owner, stranger, method, url, data):
    statuses = [
        getattr(client, method)(url, data, content_type=JSON).status_code
        for client in [Client(), signed_in(stranger), owner]
    ]

    assert statuses[:2] == [401, 404]
    assert statuses[2] in {200, 204}


@pytest.mark.parametrize(("method", "url", "data"), [*CHANGES, ("post", "/chat/attachments/", {})])
def test_a_change_needs_the_csrf_token(owner, user, method, url, data):
    client = Client(enforce_csrf_checks=True)
    client.force_login(user)
    send, session = getattr(client, method), client.get("/chat/session/").json()

    assert send(url, data, content_type=JSON).status_code == 403
    headers = {session["csrfHeader"]: session["csrfToken"]}
    assert send(url, data, content_type=JSON, headers=headers).status_code != 403


def test_the_list_pages_through_threads_of_the_same_moment(user, stranger):
    now = timezone.now()
    Thread.objects.bulk_create(Thread(pk=f"t{n:02}", owner=user, updated_at=now) for n in range(65))
    save_thread("theirs", [], stranger)
    client, seen, cursor = signed_in(user), [], ""

    while cursor is not None:
        page = client.get("/chat/threads/", {"before": cursor}).json()
        seen, cursor = seen + [thread["id"] for thread in page["threads"]], page["older"]

    assert seen == [f"t{n:02}" for n in reversed(range(65))]


@pytest.mark.parametrize("url", ["/chat/threads/", "/chat/threads/t/messages/"])
@pytest.mark.parametrize("cursor", ["x", "\0", "0001-01-01T00:00+23:00~t"])
def test_a_bad_cursor(owner, url, cursor):
    assert owner.get(url, {"before": cursor}).json()["code"] == "invalid"


def test_titles_and_searches_take_odd_characters(owner):
    renamed = owner.patch("/chat/threads/t/", '{"title": "a\\u0000b \\ud83d"}', content_type=JSON)

    assert renamed.json()["title"] == "a\ufffdb \ufffd"
    assert len(owner.get("/chat/threads/", {"q": "a\0b"}).json()["threads"]) == 1
    assert owner.get("/chat/threads/", {"q": "%"}).json()["threads"] == []
    assert owner.patch("/chat/threads/t/", {"title": " "}, content_type=JSON).status_code == 400


def test_feedback_is_for_answers_that_exist(owner):
    for message_id in ["m0", "missing"]:
        url = f"/chat/threads/t/messages/{message_id}/feedback/"
        assert owner.put(url, {"rating": "up"}, content_type=JSON).status_code == 404
    assert owner.put(f"{ANSWER}feedback/", {"rating": 5}, content_type=JSON).status_code == 400
    assert not Feedback.objects.exists()


@pytest.mark.parametrize("message_id", ["..", "a/b", "100%~"])
def test_any_message_id_fits_in_an_address(user, message_id):
    message = {"id": message_id, "role": "user", "content": "Hello"}
    client, body = signed_in(user), {"threadId": "t", "runId": "r", "messages": [message]}
    list(client.post("/chat/ag-ui/", body, content_type=JSON).streaming_content)

    assert client.get(reverse("conversation_kit:text", args=["t", message_id])).text == "Hello"


@pytest.mark.parametrize("extension", ["md", "json"])
def test_a_download_holds_only_what_the_page_shows(user, extension):
    chat.ask("t", script(call("redacted"), call("private"), call("whoami")), user=user)

    response = signed_in(user).get(f"/chat/threads/t/download.{extension}")

    assert response["Content-Disposition"] == f'attachment; filename="thread-t.{extension}"'
    assert user.email in response.text
    assert transcript.REDACTED in response.text
    for hidden in [SYSTEM_PROMPT, "redacted result", "private result"]:
        assert hidden not in response.text


def test_the_page_leads_to_a_login(client, settings, db):
    assert client.get("/chat/?thread=t").url == "/admin/login/?next=/chat/%3Fthread%3Dt"
    settings.LOGIN_URL = "/sign-in/"
    assert client.get("/chat/").url == "/sign-in/?next=/chat/"


def test_the_sites_login_is_found_under_a_language_prefix(client, settings, db):
    class Translated:
        urlpatterns = i18n_patterns(path("accounts/login/", LoginView.as_view()), *urls.urlpatterns)

    settings.ROOT_URLCONF, settings.LANGUAGE_CODE = Translated, "de"

    assert client.get("/de/chat/").url == "/accounts/login/?next=/de/chat/"


def test_dropping_cookies_is_no_way_round_the_rate_limit(transactional_db, settings):
    settings.CONVERSATION_KIT_ALLOW_GUESTS, settings.CONVERSATION_KIT_RATE_LIMIT = True, 2
    statuses = []
    for thread_id in "abc":
        response = Client().post("/chat/ag-ui/", {"threadId": thread_id, "prompt": "Hi"}, JSON)
        statuses.append(response.status_code)
        response.getvalue()

    assert statuses == [200, 200, 429]


@pytest.mark.parametrize(
    "arguments", ['mode="floating"', 'agent="nobody"', 'subject="a key"', 'thread="a/b"']
)
def test_the_tag_names_a_wrong_argument(arguments):
    template = Template(f"{{% load conversation_kit %}}{{% conversation_chat {arguments} %}}")

    with pytest.raises(ValueError, match=arguments.split('"')[1]):
        template.render(Context())
