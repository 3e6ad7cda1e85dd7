"""Run many chats on two Daphne processes under faults, then check that nothing was lost."""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import django

LEAST_RESUMED = 0.99


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from .cluster import LAYERS, STORES, Cluster
    from .site.safeguards import SAFEGUARDS
    from .storm import FAULTS, Storm

    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=positive, default=200, help="at least this many")
    parser.add_argument("--faults", type=positive, default=len(FAULTS))
    parser.add_argument("--clients", type=positive, default=12, help="each has two tabs")
    parser.add_argument("--layer", choices=LAYERS, default="pubsub")
    parser.add_argument("--store", choices=STORES, default="column")
    parser.add_argument("--lag", type=int, default=2, help="the replica's, in seconds; 0 for none")
    parser.add_argument(
        "--without", choices=SAFEGUARDS, nargs="+", default=[], help="safeguards to take out"
    )
    options = parser.parse_args()

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the servers are stopped too.
    directory, began = Path(tempfile.mkdtemp(prefix="faults-")), time.monotonic()
    print(f"Logs are in {directory}, and are kept if anything goes wrong.", flush=True)
    site = {name: getattr(options, name) for name in ["layer", "store", "lag", "without"]}
    load = {name: getattr(options, name) for name in ["seed", "runs", "faults", "clients"]}
    with Cluster(directory, **site) as cluster:
        report = asyncio.run(Storm(cluster, **load).run())

    for thread_id, kind, detail in report.problems:
        print(f"{thread_id}: {kind}: {detail:.300}")
    print(f"{report.runs} runs on {report.threads} threads in {time.monotonic() - began:.0f} s")
    print(f"{report.tool_runs} tool calls ran, of which {report.atomic_runs} were atomic")
    print(f"{report.deleted} threads were deleted")
    print(f"Runs on the other threads: {listed(report.endings)}")
    print(f"{report.queued} prompts were queued, and {report.submitted} submitted")
    print(f"{report.posts} posts, and {report.takeovers} takeovers")
    for cause, endings in report.cut.items():
        print(f"Runs that asked for retries and that {cause} cut short: {listed(endings)}")
    print(f"{report.faults.total()} faults: {listed(report.faults)}")
    print(f"{len(report.problems)} problems")
    cut = report.cut["a fault"]
    whole, resumable = cut["whole"], cut.total() - cut["unknown outcome"]
    print(f"{whole} of the {resumable} that a fault cut, with no unknown outcome, ended whole")
    if report.problems or whole < resumable * LEAST_RESUMED:
        sys.exit(1)
    shutil.rmtree(directory)


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def listed(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


if __name__ == "__main__":
    main()
