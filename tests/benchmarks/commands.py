"""The peak memory of the long commands."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from asgiref.sync import sync_to_async
from django.db import connection

from conversation_kit.models import Thread
from tests.support.servers import ROOT

from .speed import fill_up


async def commands(bench):
    """Peak memory of export_threads, prune_threads and import_threads"""
    path = bench.folder / "threads.jsonl"
    steps = [["export_threads", "--output", path], ["prune_threads", "--days=0"]]
    await sync_to_async(_empty)()
    for count in bench.size([10_000, 100_000], [20]):
        await sync_to_async(fill_up)(bench.users[0], count)
        for step in [*steps, ["import_threads", path]]:
            yield f"{step[0]}, {count:,} threads: {await sync_to_async(_measure)(step)}"


def _empty():
    with connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {Thread._meta.db_table} CASCADE")


def _measure(arguments):
    settings = {"DATABASES": {"default": connection.settings_dict}, "DEBUG": True}
    environment = os.environ | {"TEST_SERVER_SETTINGS": json.dumps(settings)}
    command = [sys.executable, "-m", "django", *arguments]
    start, peak = time.monotonic(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, cwd=ROOT, env=environment, **quiet) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{arguments[0]} failed.")
    return f"{peak / 1e6:.0f} MB, {time.monotonic() - start:.0f} s"
