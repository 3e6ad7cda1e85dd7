"""The kit's settings. Each is read on access, so ``override_settings`` works."""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from django.conf import settings

PREFIX = "CONVERSATION_KIT_"
MIB = 1024 * 1024

T = TypeVar("T")


class Setting(Generic[T]):
    def __init__(self, default: T) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = PREFIX + name

    def __get__(self, instance: object, owner: type) -> T:
        return getattr(settings, self.name, self.default)


class Conf:
    AGENTS = Setting[Mapping[str, str]]({})
    STORE = Setting("conversation_kit.stores.DjangoConversationStore")
    MIDDLEWARE = Setting[Sequence[str]](
        [
            "conversation_kit.middleware.SanitizeHistoryMiddleware",
            "conversation_kit.middleware.LimitsMiddleware",
        ]
    )
    CLIENT_HISTORY = Setting("seed")
    ALLOW_GUESTS = Setting(False)
    AUTHENTICATE = Setting[str | None](None)
    ENCRYPTION_KEYS = Setting[Sequence[str | bytes | None]](())
    STAFF_SCOPE = Setting[str | None](None)
    PRICES = Setting[Mapping[str, Sequence[float]]]({})

    RATE_LIMIT = Setting[int | None](30)
    MAX_LIVE_RUNS = Setting(10)
    MAX_WAITING_PROMPTS = Setting(10)
    MAX_SOCKETS = Setting(50)
    MAX_FRAMES_PER_SECOND = Setting(20)

    MAX_PROMPT_CHARS = Setting(100_000)
    MAX_REQUEST_BYTES = Setting(MIB)
    MAX_HISTORY_BYTES = Setting(MIB // 2)
    MAX_THREAD_BYTES = Setting(32 * MIB)
    MAX_RUN_BYTES = Setting(8 * MIB)
    MAX_RUN_SECONDS = Setting[float](600)
    MAX_SILENCE_SECONDS = Setting[float | None](180)
    MAX_RUN_RETRIES = Setting(2)

    MAX_ATTACHMENTS = Setting(10)
    MAX_ATTACHMENT_BYTES = Setting(25 * MIB)
    MAX_STORED_BYTES = Setting[int | None](2048 * MIB)
    ATTACHMENT_STORAGE = Setting("default")
    ATTACHMENT_TYPES = Setting[Mapping[str, str | None]]({})

    MAX_SENT_FILES = Setting(20)
    MAX_SENT_BYTES = Setting(16 * MIB)
    MAX_SENT_PAGES = Setting(100)
    MAX_SENT_CHARS = Setting(200_000)

    LEASE_SECONDS = Setting[float](30)
    SHUTDOWN_SECONDS = Setting[float](20)
    DELETED_ID_SECONDS = Setting[float](24 * 60 * 60)
    HISTORY_CACHE_BYTES = Setting(128 * MIB)
    TOOL_THREADS = Setting(32)

    @property
    def rate_limited(self) -> bool:
        return self.RATE_LIMIT is not None


conf = Conf()
