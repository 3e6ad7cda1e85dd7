"""Words and files as they are stored or sent: encrypted, if the site has keys.

What is encrypted begins with a mark, so plain and encrypted values can lie side by side.
"""

from functools import lru_cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.db import DatabaseError
from django.utils.translation import gettext

from conversation_kit.conf import conf

MARK = "$ck-fernet$"
#: Goes before a plain value that happens to begin with the mark.
ESCAPE = f"{MARK}:"


class MissingKey(DatabaseError):
    """Something is damaged, or its key is not in the settings.

    It counts as an outage: nothing is given up, and a process that has the key can go on.
    """

    def __init__(self, what: str = "A stored value") -> None:
        super().__init__(f"{what} needs a key that is not in CONVERSATION_KIT_ENCRYPTION_KEYS.")


class Sealed(str):
    """Stands for a text whose key is missing. Saving it puts back exactly what was stored."""

    __slots__ = ["stored"]
    stored: str


def as_it_is(stored: str) -> Sealed:
    sealed = Sealed(gettext("[Encrypted with a missing key]"))
    sealed.stored = stored
    return sealed


def in_use() -> bool:
    """Whether something that is stored may be encrypted, so that SQL cannot look inside it."""
    return bool(conf.ENCRYPTION_KEYS)


def newest_key() -> Fernet | None:
    """Return what is written with. With ``None`` first, the keys only read."""
    key = next(iter(conf.ENCRYPTION_KEYS), None)
    return None if key is None else _fernet(key)


def encrypt(text: str) -> str:
    return encrypt_with(newest_key(), text)


def encrypt_with(key: Fernet | None, text: str) -> str:
    if isinstance(text, Sealed):
        return text.stored
    if key and text:  # An empty text stays empty, so that SQL can tell.
        return MARK + key.encrypt(text.encode()).decode()
    return ESCAPE + text if text.startswith(MARK) else text


def decrypt(stored: str) -> str:
    """Return the text, or else a ``Sealed``."""
    if not stored.startswith(MARK):
        return stored
    try:
        return decrypt_bytes(stored.encode()).decode()
    except MissingKey:
        return as_it_is(stored)


def encrypt_bytes(key: Fernet | None, data: bytes) -> bytes:
    if key:
        return MARK.encode() + key.encrypt(data)
    return ESCAPE.encode() + data if data.startswith(MARK.encode()) else data


def decrypt_bytes(stored: bytes) -> bytes:
    if not stored.startswith(MARK.encode()):
        return stored
    if stored.startswith(ESCAPE.encode()):
        return stored[len(ESCAPE) :]
    if not (keys := [_fernet(key) for key in conf.ENCRYPTION_KEYS if key is not None]):
        raise MissingKey
    try:
        return MultiFernet(keys).decrypt(stored[len(MARK) :])
    except InvalidToken:
        raise MissingKey from None


def is_written_with(key: Fernet | None, stored: bytes) -> bool:
    is_plain = not stored.startswith(MARK.encode()) or stored.startswith(ESCAPE.encode())
    if key is None or is_plain:
        return key is None and is_plain
    try:
        key.extract_timestamp(stored[len(MARK) :])  # It checks the signature.
    except InvalidToken:
        return False
    return True


def stored_size(text: str | None) -> int:
    """Return the bytes that ``encrypt`` would make of a text, without doing it."""
    text = text or ""
    size = len(text) if text.isascii() else len(text.encode())
    if not (size and newest_key()):
        return size
    # A version, a time, a vector and a signature around padded blocks, all in Base64.
    token = 1 + 8 + 16 + (size // 16 + 1) * 16 + 32
    return len(MARK) + -(-token // 3) * 4


_fernet = lru_cache(maxsize=32)(Fernet)
