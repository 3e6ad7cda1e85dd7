"""System checks. Each names a mistake in the set-up, and its fix."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any

from cryptography.fernet import Fernet
from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.checks import CheckMessage, Error, Info, Warning  # noqa: A004
from django.core.files.storage import FileSystemStorage, storages
from django.db import router
from django.utils.module_loading import import_string
from pydantic import Field, TypeAdapter
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.exceptions import UserError

from .assistants import get_assistant
from .conf import PREFIX, Conf, Setting, conf
from .db.transactions import kit_connection
from .files import types
from .middleware import LimitsMiddleware, SanitizeHistoryMiddleware
from .models import Thread
from .stores import InMemoryConversationStore, get_store
from .transports import wsgi

Problems = Iterator[CheckMessage]

CHECKS: list[Callable[..., list[CheckMessage]]] = []
SETTINGS = {s.name: s for s in vars(Conf).values() if isinstance(s, Setting)}
# The least that works, where it is not 1.
MINIMUMS = {"LEASE_SECONDS": 3, "SHUTDOWN_SECONDS": 0, "DELETED_ID_SECONDS": 0}
MINIMUMS |= {"HISTORY_CACHE_BYTES": 0, "MAX_ATTACHMENTS": 0, "MAX_RUN_SECONDS": 0}
MAY_BE_NONE = {"RATE_LIMIT", "MAX_STORED_BYTES"}

PUBSUB_LAYER = "channels_redis.pubsub.RedisPubSubChannelLayer"


def check(find: Callable[[], Problems]) -> Callable[[], Problems]:
    CHECKS.append(lambda **kwargs: list(find()))
    return find


def _error(number: int, message: str, hint: str) -> Error:
    return Error(message, hint, id=f"conversation_kit.E{number:03}")


def _warning(number: int, message: str, hint: str) -> Warning:
    return Warning(message, hint, id=f"conversation_kit.W{number:03}")


def _advice(number: int, message: str, hint: str) -> Info:
    """For Django's own defaults, which work until a site is busy and must fail no build."""
    return Info(message, hint, id=f"conversation_kit.I{number:03}")


@check
def agents() -> Problems:
    example = 'CONVERSATION_KIT_AGENTS = {"default": "shop.agents.agent"}'
    if not isinstance(conf.AGENTS, Mapping):
        yield _error(1, "CONVERSATION_KIT_AGENTS is not a dictionary.", f"Write {example}.")
        return
    if "default" not in conf.AGENTS:
        message = 'CONVERSATION_KIT_AGENTS has no "default" agent, so a chat must name one.'
        yield _warning(1, message, f"Add {example}.")
    for alias in conf.AGENTS:
        try:
            if not isinstance(getattr(get_assistant(alias), "agent", None), AbstractAgent):
                raise TypeError("the Assistant's agent attribute is not a Pydantic AI agent")
        except Exception as error:
            message = f"CONVERSATION_KIT_AGENTS[{alias!r}] cannot be loaded: {error}"
            yield _error(2, message, _fix_for_agent(error))


def _fix_for_agent(error: Exception) -> str:
    if isinstance(error, UserError):
        return (
            "Pydantic AI refused to make the agent. Most often its provider's API key is missing "
            "from the environment. Agent(…, defer_model_check=True) needs none until the first run."
        )
    if isinstance(error, ImportError) and "pip install" in str(error):
        return "Install the model's provider."
    return "Give the dotted path of an Agent or an Assistant subclass."


@check
def store() -> Problems:
    hint = "Give the dotted path of a class or object with async load, save and delete methods."
    try:
        found = get_store()
    except Exception as error:
        yield _error(3, f"CONVERSATION_KIT_STORE cannot be loaded: {error}", hint)
        return
    for name in ("load", "save", "delete"):
        if not inspect.iscoroutinefunction(getattr(found, name, None)):
            yield _error(3, f"CONVERSATION_KIT_STORE has no async {name}() method.", hint)
    if isinstance(found, InMemoryConversationStore) and not settings.DEBUG:
        message = "CONVERSATION_KIT_STORE forgets every conversation when the process ends."
        yield _warning(2, message, "Remove the setting to keep conversations in the database.")


@check
def middleware() -> Problems:
    hint = "Make it a list of dotted paths, as Django's MIDDLEWARE is."
    if not isinstance(conf.MIDDLEWARE, list | tuple):
        yield _error(4, "CONVERSATION_KIT_MIDDLEWARE is not a list.", hint)
        return
    try:
        found = [import_string(path) for path in conf.MIDDLEWARE]
    except Exception as error:
        yield _error(4, f"CONVERSATION_KIT_MIDDLEWARE cannot be loaded: {error}", hint)
        return
    consequences: dict[type, tuple[int, str]] = {
        SanitizeHistoryMiddleware: (3, "no history or inline file from a client gets through"),
        LimitsMiddleware: (4, "sizes, rates and budgets are not enforced"),
    }
    for needed, (number, consequence) in consequences.items():
        if not any(isinstance(item, type) and issubclass(item, needed) for item in found):
            message = f"CONVERSATION_KIT_MIDDLEWARE lacks {needed.__name__}, so {consequence}."
            yield _warning(number, message, f'Add "conversation_kit.middleware.{needed.__name__}".')


@check
def values() -> Problems:
    if conf.CLIENT_HISTORY not in ("seed", "ignore"):
        message = f"CONVERSATION_KIT_CLIENT_HISTORY is {conf.CLIENT_HISTORY!r}."
        yield _error(5, message, 'Use "seed" or "ignore".')
    if not isinstance(conf.ALLOW_GUESTS, bool):
        yield _error(5, "CONVERSATION_KIT_ALLOW_GUESTS is not a boolean.", "Use True or False.")
    for name, setting in SETTINGS.items():
        short = name.removeprefix(PREFIX)
        value, least = getattr(conf, short), MINIMUMS.get(short, 1)
        if type(setting.default) is not int or (short in MAY_BE_NONE and value is None):
            continue
        if not isinstance(value, int | float) or value < least:
            yield _error(5, f"{name} is {value!r}.", f"Use a number of at least {least}.")
    for name in dir(settings):
        if name.startswith(PREFIX) and name not in SETTINGS:
            closest = difflib.get_close_matches(name, SETTINGS, cutoff=0)[0]
            yield _warning(5, f"{name} is not a setting of the kit.", f"Did you mean {closest}?")


@check
def authentication() -> Problems:
    if (
        not apps.is_installed("django.contrib.sessions")
        and "backends.db" in settings.SESSION_ENGINE
    ):
        message = "The chat finds its user in the session, and sessions are not installed."
        yield _error(6, message, 'Add "django.contrib.sessions" to INSTALLED_APPS.')
    if conf.AUTHENTICATE:
        try:
            hook = import_string(conf.AUTHENTICATE)
            if not callable(hook) or inspect.iscoroutinefunction(hook):
                raise TypeError("it is not a plain function")
        except Exception as error:
            message = f"CONVERSATION_KIT_AUTHENTICATE cannot be used: {error}"
            yield _error(7, message, "Give the dotted path of a function that takes a request.")
    if settings.SESSION_ENGINE.endswith("signed_cookies"):
        message = "With sessions in signed cookies, an open socket cannot notice a logout."
        yield _warning(6, message, "Use a SESSION_ENGINE that keeps sessions on the server.")


@check
def staff_scope() -> Problems:
    if conf.STAFF_SCOPE:
        try:
            inspect.signature(import_string(conf.STAFF_SCOPE)).bind("user", "threads")
        except Exception as error:
            message = f"CONVERSATION_KIT_STAFF_SCOPE cannot be used: {error}"
            yield _error(11, message, "Give the dotted path of a function of (user, threads).")


@check
def prices() -> Problems:
    rate = Annotated[Decimal, Field(ge=0)]
    try:
        TypeAdapter(dict[str, tuple[rate, rate]]).validate_python(conf.PRICES)
    except ValueError:
        hint = 'Write it as {"my-model": (0.5, 2)}: dollars for a million tokens in, and out.'
        yield _error(5, "CONVERSATION_KIT_PRICES is not a dictionary of pairs of prices.", hint)


@check
def encryption_keys() -> Problems:
    try:
        if not isinstance(keys := conf.ENCRYPTION_KEYS, list | tuple):
            raise TypeError
        for index, key in enumerate(keys):
            if index or key is not None:
                Fernet(key)
    except (TypeError, ValueError):  # Whose words might quote a key.
        message = "CONVERSATION_KIT_ENCRYPTION_KEYS is not a list of Fernet keys."
        yield _error(5, message, "Make each with cryptography.fernet.Fernet.generate_key().")


@check
def attachment_storage() -> Problems:
    if conf.ATTACHMENT_STORAGE not in settings.STORAGES:
        message = f"CONVERSATION_KIT_ATTACHMENT_STORAGE is {conf.ATTACHMENT_STORAGE!r}."
        yield _error(9, message, "Use one of the aliases in STORAGES.")
        return
    storage = storages[conf.ATTACHMENT_STORAGE]
    has_no_folder = isinstance(storage, FileSystemStorage) and not storage.base_location
    if conf.MAX_ATTACHMENTS and has_no_folder:
        message = "MEDIA_ROOT is not set, so uploads land in the server's working directory."
        yield _advice(1, message, 'Set MEDIA_ROOT = BASE_DIR / "media", and do not serve it.')


@check
def attachment_types() -> Problems:
    for problem in types.setting_problems():
        yield _error(5, problem, 'Write it as {".eml": "shop.files.read_email", ".pdf": None}.')


@check
def server() -> Problems:
    if not getattr(settings, "ASGI_APPLICATION", None):
        message = "ASGI_APPLICATION is not set, so runserver serves no WebSockets."
        yield _warning(7, message, 'Set ASGI_APPLICATION = "conversation_kit.asgi.application".')
    if settings.DEBUG and not apps.is_installed("daphne"):
        message = "Daphne is not in INSTALLED_APPS, so runserver serves no WebSockets."
        yield _warning(8, message, 'Put "daphne" first in INSTALLED_APPS.')


def wsgi_server(**kwargs: object) -> list[CheckMessage]:
    """For ``check --deploy``. No setting says which servers run, so it can only advise."""
    if not settings.WSGI_APPLICATION:
        return []
    message = "WSGI_APPLICATION is set, and a WSGI server such as gunicorn cannot serve the chat."
    return [_advice(3, message, wsgi.FIX)]


@check
def database() -> Problems:
    connection = kit_connection()
    isolation = connection.settings_dict["OPTIONS"].get("isolation_level", "read committed")
    name = str(getattr(isolation, "name", isolation)).lower().replace("_", " ")
    if connection.vendor != "sqlite" and name != "read committed":
        message = f"The database's isolation level is {name}, so limits may be overshot."
        yield _warning(9, message, 'Remove "isolation_level" from its OPTIONS.')
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or "DEFERRED"
    if connection.vendor == "sqlite" and mode.upper() == "DEFERRED":
        message = 'While chats run, your own SQLite writes may fail with "database is locked".'
        hint = 'In DATABASES, give it "OPTIONS": {"transaction_mode": "IMMEDIATE"}.'
        yield _advice(2, message, hint)


def character_set(databases: Collection[str] | None = None, **kwargs: object) -> list[CheckMessage]:
    """Like Django's own checks, it connects only for ``migrate`` and ``check --database``."""
    if (connection := kit_connection()).vendor != "mysql":
        return []
    found = {connection.settings_dict["OPTIONS"].get("charset", "utf8mb4")}
    if connection.alias in (databases or ()):
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT character_set_name FROM information_schema.columns"
                " WHERE table_schema = DATABASE() AND table_name LIKE %s"
                " AND character_set_name IS NOT NULL"
                " UNION SELECT @@character_set_database",  # For tables that are yet to be made.
                [f"{Thread._meta.app_label}_%"],
            )
            found |= {name for (name,) in cursor.fetchall()}
    if not (narrow := found - {"utf8mb4"}):
        return []
    message = f"The database uses {' and '.join(sorted(narrow))}, which cannot store an emoji."
    hint = 'Convert it and the kit\'s tables to utf8mb4, and remove "charset" from its OPTIONS.'
    return [_warning(12, message, hint)]


CHECKS.append(character_set)


@check
def routing() -> Problems:
    ours, theirs = router.db_for_write(Thread), router.db_for_write(get_user_model())
    first, second = settings.DATABASES[ours], settings.DATABASES[theirs]
    if any(first.get(key) != second.get(key) for key in ["NAME", "HOST", "PORT"]):
        message = f"Threads are routed to the database {ours!r}, and their owners to {theirs!r}."
        yield _error(10, message, f"In DATABASE_ROUTERS, send conversation_kit to {theirs!r} too.")


@check
def channel_layer() -> Problems:
    layer: Mapping[str, Any] = getattr(settings, "CHANNEL_LAYERS", {}).get("default", {})
    backend, config = layer.get("BACKEND", ""), layer.get("CONFIG", {})
    if not backend.startswith("channels_redis."):
        return
    try:
        import_string(backend)
    except ImportError as error:
        hint = 'Install the extra: pip install "django-conversation-kit[redis]".'
        yield _error(8, f"The channel layer cannot be loaded: {error}", hint)
    if backend != "channels_redis.core.RedisChannelLayer":
        return
    for host in config.get("hosts") or [{}]:
        options = host if isinstance(host, Mapping) else {}
        timeout = options.get("socket_timeout", 5)
        if timeout is not None and timeout <= 5:
            message = "RedisChannelLayer times out every 5 seconds while it is idle."
            hint = f'Use "{PUBSUB_LAYER}", or give each host a "socket_timeout" above 5.'
            yield _warning(10, message, hint)
        if options.get("max_connections", 100) <= 100:
            message = "RedisChannelLayer fails when it needs more than 100 connections."
            hint = f'Use "{PUBSUB_LAYER}", or give each host a higher "max_connections".'
            yield _warning(11, message, hint)
