"""Checking a caller's arguments, on its own thread, where its lazy user can be loaded."""

import re
import uuid
from collections.abc import Sequence
from typing import Any

from django.contrib.auth import get_user_model
from django.core.files import File
from django.db.models import Model
from django.db.transaction import TransactionManagementError

from conversation_kit.db.transactions import kit_connection
from conversation_kit.exceptions import Refused
from conversation_kit.identity import User
from conversation_kit.models import THREAD_ID_PATTERN
from conversation_kit.models.subjects import key_of
from conversation_kit.text.cleaning import fix_surrogates
from conversation_kit.transports.ag_ui.decoder import run_id_of

Id = str | uuid.UUID
Files = Sequence["File[Any]"]


def in_transaction() -> bool:
    return kit_connection().in_atomic_block


def require_autocommit() -> None:
    if in_transaction():
        raise TransactionManagementError(
            "A run cannot start inside a transaction: it uses other connections, which would not "
            "see the transaction's rows and could wait for its locks. Use chat.submit(), "
            "transaction.on_commit(), @transaction.non_atomic_requests on a view, or "
            "conversation_kit.testing.Script in a TestCase."
        )


def saved_user(user: User) -> User:
    if not getattr(user, "is_authenticated", True):
        raise Refused("forbidden", "The user is not signed in.")
    if not isinstance(user, get_user_model()) or user._state.adding:
        raise TypeError(f"Expected a saved user, not {user!r}.")
    # Not the lazy object itself, which would keep its request alive for as long as the run.
    return getattr(user, "_wrapped", user)


def text(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
    return fix_surrogates(value)


def files(value: Files) -> Files:
    if not (isinstance(value, Sequence) and all(isinstance(file, File) for file in value)):
        raise TypeError("files must be a list of django.core.files.File objects.")
    return value


def subject_key(subject: Model | None) -> str:
    if not isinstance(subject, Model | None):
        raise TypeError(f"subject must be a model instance, not {type(subject).__name__}.")
    return "" if subject is None else key_of(subject)


def identifier(name: str, value: Id) -> str:
    return text(name, str(value) if isinstance(value, uuid.UUID) else value)


def thread_id(value: Id) -> str:
    if not re.fullmatch(THREAD_ID_PATTERN, checked := identifier("thread_id", value)):
        raise Refused("invalid", "A thread id is 1 to 128 ASCII letters, digits, - and _.")
    return checked


def run_id(value: Id | None) -> str:
    return run_id_of({"runId": value and identifier("run_id", value)}) or str(uuid.uuid4())
