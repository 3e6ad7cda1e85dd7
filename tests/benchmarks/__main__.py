"""Measure the kit beside a textbook consumer, on Daphne with PostgreSQL and Redis.

DATABASE_URL and REDIS_URL name the servers. The benchmark makes and drops a database of its own.
"""

import argparse
import asyncio
import os
import resource
import tempfile
from contextlib import nullcontext
from pathlib import Path

import django
from asgiref.sync import sync_to_async
from django.db import connection, connections

os.environ.setdefault("DATABASE_URL", "postgres://127.0.0.1/postgres")
os.environ.setdefault("REDIS_URL", "redis://127.0.0.1")
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.benchmarks.settings"
os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
django.setup()

from . import bounds, budgets, caching, commands, encryption, isolation, memory, search, speed  # noqa: E402
from .bench import Bench, others_database  # noqa: E402

MEASURES = {
    measure.__name__: measure
    for measure in [
        speed.cpu,
        speed.capacity,
        speed.first_token,
        speed.long_thread,
        speed.summarized,
        speed.window,
        isolation.isolation,
        caching.caching,
        caching.price,
        memory.idle,
        memory.many_runs,
        memory.long_chat,
        memory.flood,
        memory.deaf,
        bounds.refusals,
        bounds.deletion,
        bounds.one_run,
        speed.lists,
        budgets.budgets,
        search.search,
        encryption.encryption,
        commands.commands,
    ]
}


def main():
    listing = "\n".join(f"  {name:12} {measure.__doc__}" for name, measure in MEASURES.items())
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks",
        description=__doc__,
        epilog=f"measures:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", metavar="measure", help="by default, all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: the figures mean nothing")
    parser.add_argument("--beside", type=Path, help="another checkout, to measure its kit too")
    parser.add_argument(
        "--only", default="", help="the neighbours in isolation whose names hold this"
    )
    options = parser.parse_args()
    if unknown := set(options.measures) - MEASURES.keys():
        parser.error(f"no such measure: {', '.join(sorted(unknown))}")
    if connection.vendor != "postgresql":
        parser.error("DATABASE_URL must name a PostgreSQL server")

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_000), most_files))
    original = connection.settings_dict["NAME"]
    connection.creation.create_test_db(verbosity=0, autoclobber=True)
    try:
        beside = others_database() if options.beside else nullcontext()
        with tempfile.TemporaryDirectory() as folder, beside:
            bench = Bench(Path(folder), options.quick, options.beside, options.only)
            asyncio.run(run(bench, options.measures or MEASURES))
    finally:
        connection.creation.destroy_test_db(original, verbosity=0)


async def run(bench, names):
    try:
        for name in names:
            print(f"{name}: {MEASURES[name].__doc__}", flush=True)
            async for line in MEASURES[name](bench):
                print(f"  {line}", flush=True)
    finally:
        await sync_to_async(connections.close_all)()


main()
