"""Usage as the last release stored it: on runs, with negative rows for their sub-agents."""

import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Q

from conversation_kit import usage
from conversation_kit.models import Spend
from tests.support.staffing import command

FIGURES = ["model", "input_tokens", "cache_read_tokens", "output_tokens", "cost"]
#: A kind of run, its figures, and the rows that were written with it.
STORED = [
    ("answer", ["big", 1000, 100, 50, "1.25"], []),
    ("post", ["", 0, 0, 0, None], []),
    (
        "answer",
        ["big", 9000, 300, 170, "3.00000007"],
        [
            ["small", 7000, 200, 70, "2.00000003"],
            ["big", -7000, -200, -70, "-2.00000003"],
            ["free", 500, 0, 5, None],
            ["big", -500, 0, -5, None],
        ],
    ),
    ("answer", ["free", 80, 0, 9, None], [["small", 30, 0, 4, "0.5"], ["free", -30, 0, -4, None]]),
    ("answer", ["", 0, 0, 0, "0"], [["search", 0, 0, 0, "0.01"]]),
]
#: What ``usage.totals("model")`` gave for them.
TOTALS = {
    "small": (0, 7030, 200, 74, Decimal("2.50000003"), 0),
    "big": (2, 2500, 200, 145, Decimal("2.25000004"), 0),
    "free": (1, 550, 0, 10, 0, 2),
    "": (1, 0, 0, 0, 0, 0),
    "search": (0, 0, 0, 0, Decimal("0.01"), 0),
}


def rows():
    runs, spends = [], []
    for number, (kind, figures, beside) in enumerate(STORED):
        started = datetime(2026, 1, 1, number, tzinfo=UTC)
        same = {"owner": None, "payer": "", "account": "org", "agent": "default"}
        same["started_at"] = started
        run = {"key": uuid.uuid4(), "kind": kind, "client_id": str(number), "status": "finished"}
        runs.append(same | run | dict(zip(FIGURES, figures, strict=True)))
        spends += [
            same | {"key": uuid.uuid4()} | dict(zip(FIGURES, f, strict=True)) for f in beside
        ]
    return runs, spends


def migrate(tmp_path):
    runs, spends = rows()
    try:
        released = ("conversation_kit", "0002_subjects_people_and_retries")
        old = MigrationExecutor(connection).migrate([released]).apps
        for name, values in [("Run", runs), ("Spend", spends)]:
            model = old.get_model("conversation_kit", name)
            model.objects.bulk_create(model(**row) for row in values)
    finally:
        call_command("migrate", verbosity=0)


def import_(tmp_path):
    runs, spends = rows()
    now = runs[0]["started_at"]
    rest = dict.fromkeys(["replaces", "error_code", "error", "prompt", "checkpoint"], "")
    rest |= {"stop_requested": False, "finished_at": now, "approvals": []}
    thread = {"format": "conversation_kit.thread", "version": 2, "id": "t", "agent": "default"}
    thread |= {"owner": None, "guest": "", "title": "", "message_count": 0, "conversation": None}
    thread |= {"created_at": now, "updated_at": now, "unreadable": False, "spends": spends}
    thread |= {"runs": [run | rest for run in runs]}
    thread |= {"archived_turns": [], "feedback": [], "attachments": []}
    (old := tmp_path / "old.jsonl").write_text(json.dumps(thread, default=str))
    command("import_threads", old)
    command("export_threads", "--output", new := tmp_path / "new.jsonl")
    for again in [old, new]:
        command("import_threads", again)


@pytest.mark.parametrize("upgrade", [migrate, import_])
def test_every_total_stays_and_no_row_is_negative(transactional_db, tmp_path, upgrade):
    upgrade(tmp_path)

    assert {
        model: (t.runs, t.input_tokens, t.cache_read_tokens, t.output_tokens, t.cost, t.unpriced)
        for model, t in usage.totals("model", account="org").items()
    } == TOTALS
    assert not Spend.objects.filter(Q(input_tokens__lt=0) | Q(cost__lt=0))
