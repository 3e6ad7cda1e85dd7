import io

import pytest
from django.core.checks import INFO, WARNING, run_checks
from django.core.management import call_command
from django.db import connection
from pydantic_ai import Agent

from conversation_kit.assistants import Assistant


class NoAgent(Assistant):
    pass


class SyncStore:
    async def load(self, thread_id): ...
    async def save(self, thread_id, conversation): ...
    def delete(self, thread_id): ...


def layer(backend, *hosts):
    return {"default": {"BACKEND": f"channels_redis.{backend}", "CONFIG": {"hosts": hosts}}}


def found(level=WARNING):
    problems = [p for p in run_checks(tags=["conversation_kit"]) if p.level >= level]
    assert all(problem.hint for problem in problems)
    return sorted(problem.id.removeprefix("conversation_kit.") for problem in problems)


TUNED = {"address": "redis://127.0.0.1", "socket_timeout": 20, "max_connections": 1000}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("CONVERSATION_KIT_AGENTS", "shop.agent", ["E001"]),
        ("CONVERSATION_KIT_AGENTS", {}, ["W001"]),
        ("CONVERSATION_KIT_AGENTS", {"default": "no.such.agent"}, ["E002"]),
        ("CONVERSATION_KIT_AGENTS", {"default": "os.path"}, ["E002"]),
        ("CONVERSATION_KIT_AGENTS", {"default": object()}, ["E002"]),
        ("CONVERSATION_KIT_AGENTS", {"default": f"{__name__}.NoAgent"}, ["E002"]),
        ("CONVERSATION_KIT_AGENTS", {"default": "tests.support.agents.agent"}, []),
        ("CONVERSATION_KIT_STORE", "no.such.Store", ["E003"]),
        ("CONVERSATION_KIT_STORE", f"{__name__}.SyncStore", ["E003"]),
        ("CONVERSATION_KIT_STORE", "conversation_kit.stores.InMemoryConversationStore", ["W002"]),
        ("CONVERSATION_KIT_MIDDLEWARE", "one.path", ["E004"]),
        ("CONVERSATION_KIT_MIDDLEWARE", ["no.such.middleware"], ["E004"]),
        ("CONVERSATION_KIT_MIDDLEWARE", [], ["W003", "W004"]),
        ("CONVERSATION_KIT_CLIENT_HISTORY", "trust", ["E005"]),
        ("CONVERSATION_KIT_ALLOW_GUESTS", "False", ["E005"]),
        ("CONVERSATION_KIT_LEASE_SECONDS", 2, ["E005"]),
        ("CONVERSATION_KIT_LEASE_SECONDS", 3, []),
        ("CONVERSATION_KIT_RATE_LIMIT", "30/m", ["E005"]),
        ("CONVERSATION_KIT_RATE_LIMIT", None, []),
        ("CONVERSATION_KIT_AGENT", "shop.agent", ["W005"]),
        ("CONVERSATION_KIT_AUTHENTICATE", "asyncio.sleep", ["E007"]),
        ("CONVERSATION_KIT_ATTACHMENT_STORAGE", "nowhere", ["E009"]),
        ("SESSION_ENGINE", "django.contrib.sessions.backends.signed_cookies", ["W006"]),
        ("ASGI_APPLICATION", None, ["W007"]),
        ("CHANNEL_LAYERS", layer("nothing.Layer"), ["E008"]),
        ("CHANNEL_LAYERS", layer("core.RedisChannelLayer", "redis://127.0.0.1"), ["W010", "W011"]),
        ("CHANNEL_LAYERS", layer("core.RedisChannelLayer", TUNED), []),
        ("CHANNEL_LAYERS", layer("pubsub.RedisPubSubChannelLayer", "redis://127.0.0.1"), []),
    ],
)
def test_each_mistake_is_named(settings, name, value, expected):
    setattr(settings, name, value)

    assert found() == expected


@pytest.mark.parametrize(("app", "expected"), [("daphne", "W008"), ("sessions", "E006")])
def test_a_missing_app_is_named(settings, app, expected):
    settings.DEBUG = True
    settings.INSTALLED_APPS = [name for name in settings.INSTALLED_APPS if app not in name]

    assert found() == [expected]


def test_uploads_without_a_media_root_are_named(settings):
    assert "I001" not in found(INFO)
    settings.MEDIA_ROOT = ""
    assert "I001" in found(INFO)
    settings.CONVERSATION_KIT_MAX_ATTACHMENTS = 0
    assert "I001" not in found(INFO)


@pytest.mark.parametrize("mode", [None, "immediate"])
def test_sqlite_without_immediate_transactions_is_named(monkeypatch, mode):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "transaction_mode", mode)

    assert ("I002" in found(INFO)) == (connection.vendor == "sqlite" and not mode)


@pytest.mark.skipif(connection.vendor != "mysql", reason="Only MySQL has character sets.")
def test_a_database_that_cannot_store_an_emoji_is_named(transactional_db, monkeypatch):
    def is_named(**options):
        return any(p.id.endswith("W012") for p in run_checks(tags=["conversation_kit"], **options))

    def convert_to(name):
        with connection.cursor() as cursor:
            cursor.execute(f"ALTER DATABASE CHARACTER SET {name}")

    assert not is_named(databases=["default"])
    convert_to("utf8mb3")
    try:
        assert is_named(databases=["default"])
    finally:
        convert_to("utf8mb4")
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "charset", "utf8")
    assert is_named()


class Keyless(Assistant):
    def __init__(self):
        self.agent = Agent("openai:gpt-5.2")


def test_a_missing_api_key_is_not_taken_for_a_wrong_path(settings, monkeypatch):
    for name in ["OPENAI_API_KEY", "OPENAI_BASE_URL"]:
        monkeypatch.delenv(name, raising=False)
    settings.CONVERSATION_KIT_AGENTS = {"default": f"{__name__}.Keyless"}

    [error] = [p for p in run_checks(tags=["conversation_kit"]) if p.is_serious()]

    assert "OPENAI_API_KEY" in error.msg
    assert "API key" in error.hint


def test_the_migrations_match_the_models(db):
    output = io.StringIO()
    call_command("makemigrations", check=True, dry_run=True, stdout=output)

    assert "No changes detected" in output.getvalue()


def test_before_deploying_a_wsgi_site_is_told_to_add_an_asgi_server(settings):
    def hints(**options):
        problems = run_checks(tags=["conversation_kit"], **options)
        return [problem.hint for problem in problems if problem.id.endswith("I003")]

    assert hints(include_deployment_checks=True) == []
    settings.WSGI_APPLICATION = "mysite.wsgi.application"

    [hint] = hints(include_deployment_checks=True)
    assert "daphne conversation_kit.asgi:application" in hint and hints() == []
