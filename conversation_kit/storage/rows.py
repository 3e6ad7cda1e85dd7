"""Reading and writing a thread's row in SQL of our own, since every answer pays for it."""

from functools import cache
from typing import NamedTuple

from conversation_kit.db import statements
from conversation_kit.db.transactions import kit_connection
from conversation_kit.models import Run, Thread

#: ``xmin`` alone stays the same for a second write in one transaction.
VERSION = "xmin::text || ctid::text"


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


def write_text(thread_id: str, old: str | None, new: str | None) -> str:
    """Change the text of a locked row on PostgreSQL, and return the row's new version.

    Only what was added is sent, since quoting megabytes holds the GIL and so every other chat.
    """
    value, sent = "%s", new
    if old and new and new.startswith(old[:-1]) and old.endswith("]"):
        value, sent = "LEFT(conversation, -1) || %s", new[len(old) - 1 :]
    sql = f"UPDATE {Thread._meta.db_table} SET conversation = {value} WHERE id = %s"  # noqa: S608
    return str(statements.first_row(Thread, f"{sql} RETURNING {VERSION}", sent, thread_id)[0])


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
