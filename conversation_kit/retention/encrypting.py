"""Bringing what is stored to one key, or to none. Each row changes alone, under its own lock."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

from cryptography.fernet import Fernet
from django.apps import apps
from django.db.models import ExpressionWrapper, F, Model, Q, QuerySet, TextField

from conversation_kit.concurrency import blocking
from conversation_kit.conversations.backends import store_gets_ciphertext
from conversation_kit.db import encryption
from conversation_kit.db.batches import batches
from conversation_kit.db.transactions import lock_thread, write_transaction
from conversation_kit.files import storing
from conversation_kit.models import Attachment, Run, Thread, attachment_storage
from conversation_kit.models.words import words_fields
from conversation_kit.stores import get_store

Key = Fernet | None
Outcome = Literal["changed", "as it was", "missing key", "busy"]


def convert(key: Key) -> Iterator[Counter[Outcome]]:
    """Yield what became of each batch of rows, texts in a site's store, and files."""
    for model in apps.get_app_config("conversation_kit").get_models():
        if not model._meta.proxy and (names := [field.name for field in words_fields(model)]):
            with_words = Q(*(~Q(**{name: ""}) for name in names), _connector=Q.OR)
            rows = model._base_manager.filter(with_words)
            yield from _each(rows, partial(_convert_row, key, model, names))
    if store_gets_ciphertext():
        yield from _each(Thread.objects.all(), partial(_convert_in_store, key))
    for name in Attachment.FILE_FIELDS:
        yield from _each(
            Attachment.objects.exclude(**{name: ""}), partial(_convert_file, key, name)
        )


def _each(rows: QuerySet[Any], step: Callable[[Any], Outcome]) -> Iterator[Counter[Outcome]]:
    def outcome(pk: Any) -> Outcome:
        try:
            return step(pk)
        except encryption.MissingKey:
            return "missing key"

    for batch in batches(rows.only("pk")):
        yield Counter(outcome(row.pk) for row in batch)


def _convert_row(key: Key, model: type[Model], names: list[str], pk: Any) -> Outcome:
    row = model._base_manager.filter(pk=pk)
    if not _outdated(key, row, names):
        return "as it was"
    with write_transaction():
        old = _outdated(key, row.select_for_update(), names)
        new = {name: _converted(key, stored) for name, stored in old.items()}
        values: dict[str, Any] = {name: encryption.as_it_is(text) for name, text in new.items()}
        if "conversation" in new:  # The search's copy is as current as it was.
            was, now = (len(texts["conversation"].encode()) for texts in (old, new))
            values["indexed_bytes"] = now if row.filter(indexed_bytes=was).exists() else None
        return "changed" if values and row.update(**values) else "as it was"


def _outdated(key: Key, row: QuerySet[Any], names: list[str]) -> dict[str, str]:
    """Return the columns that are not written with the key, as they are stored."""
    columns = (ExpressionWrapper(F(name), TextField()) for name in names)
    return {
        name: stored
        for values in row.values_list(*columns)
        for name, stored in zip(names, values, strict=True)
        if not _is_current(key, stored)
    }


def _convert_in_store(key: Key, thread_id: str) -> Outcome:
    store = get_store()
    # A store has no conditional write. But only a live run saves, and none starts under the lock.
    with write_transaction():
        stored = lock_thread(thread_id) and blocking.call(store.load, thread_id)
        if not stored or _is_current(key, stored):
            return "as it was"
        if Run.objects.filter(thread=thread_id, live=True).exists():
            return "busy"
        blocking.call(store.save, thread_id, _converted(key, stored))
    return "changed"


def _convert_file(key: Key, field: str, pk: Any) -> Outcome:
    """Write a new file and then drop the old one, since a storage cannot replace one at once."""
    if (attachment := Attachment.objects.only(field).filter(pk=pk).first()) is None:
        return "as it was"
    file = getattr(attachment, field)
    try:
        with attachment_storage().inner.open(old := file.name, "rb") as opened:
            stored = opened.read()
    except FileNotFoundError:
        return "as it was"
    if encryption.is_written_with(key, stored):
        return "as it was"
    data = encryption.encrypt_bytes(key, encryption.decrypt_bytes(stored))
    storing.write(file, data, attachment_storage().inner)
    with write_transaction():
        if Attachment.objects.filter(pk=pk, **{field: old}).update(**{field: file.name}):
            storing.mark_held(file)
            storing.let_go([old])
            return "changed"
    storing.discard(file)  # It was deleted meanwhile.
    return "as it was"


def _is_current(key: Key, stored: str | None) -> bool:
    return not stored or encryption.is_written_with(key, stored.encode())


def _converted(key: Key, stored: str) -> str:
    return encryption.encrypt_bytes(key, encryption.decrypt_bytes(stored.encode())).decode()
