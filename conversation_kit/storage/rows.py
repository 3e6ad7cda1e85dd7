"""Reading and writing a thread's row in SQL of our own, since every answer pays for it."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from conversation_kit.db import statements
from conversation_kit.db.transactions import kit_connection
from conversation_kit.models import Run, Thread

from .cache import cache as history_cache

#: ``xmin`` alone stays the same for a second write in one transaction.
VERSION = "xmin::text || ctid::text"
COMPARED_AT_ONCE = 1_000_000


class Row(NamedTuple):
    """A thread and its newest run, as they were at one moment."""

    thread: Thread | None = None
    #: Changes with every write to the row, even one in raw SQL. Only PostgreSQL has it.
    version: str = ""
    last_run: int = 0
    last_status: str = ""


def read_row(thread_id: str, *, text: bool, lock: bool = False) -> Row:
    """A locked read leaves the runs alone, since MySQL would lock those too."""
    sql = _select(kit_connection().vendor, text, lock)
    if (row := statements.first_row(Thread, sql, thread_id)) is None:
        return Row()
    names = _columns(text)
    return Row(statements.instance_from(Thread, names, row[: len(names)]), *row[len(names) :])


def update_row(where: Mapping[str, Any], **values: Any) -> bool:
    """Change anything but the text of the thread with ``where["id"]``, if its row matches.

    The cached text passes on to the row's new version, or the next read would fetch it again.
    """
    if (cached := history_cache.get(where["id"])) and cached.version:
        sql, params = statements.update_sql(Thread, where, values)
        sql += f" AND {VERSION} = %s RETURNING {VERSION}"
        if row := statements.first_row(Thread, sql, *params, cached.version):
            kit_connection().on_commit(partial(history_cache.renew, where["id"], cached, row[0]))
            return True
    return statements.update(Thread, where, **values)


def write_text(thread_id: str, old: str | None, new: str | None) -> str:
    """Change the text of a locked row on PostgreSQL, and return the row's new version.

    Only what was added is sent, since quoting megabytes holds the GIL and so every other chat.
    """
    value, sent = "%s", new
    if old and new and old.endswith("]") and _start_alike(old, new, len(old) - 1):
        value, sent = "LEFT(conversation, -1) || %s", new[len(old) - 1 :]
    sql = f"UPDATE {Thread._meta.db_table} SET conversation = {value} WHERE id = %s"  # noqa: S608
    return str(statements.first_row(Thread, f"{sql} RETURNING {VERSION}", sent, thread_id)[0])


def _start_alike(old: str, new: str, length: int) -> bool:
    starts = range(0, length, COMPARED_AT_ONCE)
    return all(new.startswith(old[n : min(n + COMPARED_AT_ONCE, length)], n) for n in starts)


@cache
def _columns(text: bool) -> list[str]:
    return [f.attname for f in Thread._meta.fields if text or f.name != "conversation"]


@cache
def _select(vendor: str, text: bool, lock: bool) -> str:
    columns = [f"t.{name}" for name in _columns(text)]
    columns.append(VERSION if vendor == "postgresql" else "''")
    if not lock:
        newest = f"FROM {Run._meta.db_table} r WHERE r.thread_id = t.id ORDER BY r.id DESC LIMIT 1"
        columns.append(f"COALESCE((SELECT r.id {newest}), 0)")
        columns.append(f"COALESCE((SELECT r.status {newest}), '')")
    sql = f"SELECT {', '.join(columns)} FROM {Thread._meta.db_table} t WHERE t.id = %s"  # noqa: S608
    return f"{sql} FOR UPDATE" if lock and vendor != "sqlite" else sql
