"""What it costs to check a budget."""

import time
from datetime import timedelta

from asgiref.sync import sync_to_async
from django.db import connection
from django.utils import timezone

from conversation_kit.billing.budgets import Budget, Cap
from conversation_kit.models import Spend

from .speed import report


async def budgets(bench):
    """One check of an account's monthly budget, with one more run before each"""
    samples = {}
    for runs in [bench.size(20_000, 400), bench.size(200_000, 800)]:
        first, *later = await sync_to_async(_checks)(runs, bench.size(1000, 3))
        samples[f"{runs:,} runs"] = later
        samples[f"{runs:,} runs, a process's first check in an hour"] = [first]
    for line in report(samples):
        yield line


def _checks(runs, count):
    cap, now = Cap(Budget(period="month", tokens=10**12), "account", f"org-{runs}"), timezone.now()
    used = {"account": cap.key, "runs": 1, "input_tokens": 900, "output_tokens": 90, "cost": "0.01"}
    rows = (Spend(**used, started_at=now - timedelta(milliseconds=n)) for n in range(runs, 0, -1))
    Spend.objects.bulk_create(rows, 2000)
    with connection.cursor() as cursor:
        cursor.execute(f"VACUUM ANALYZE {Spend._meta.db_table}")
    seconds = []
    for _ in range(count):
        Spend.objects.create(**used)
        began = time.perf_counter()
        cap.check()
        seconds.append(time.perf_counter() - began)
    Spend.objects.filter(account=cap.key).delete()
    return seconds
