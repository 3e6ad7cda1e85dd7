from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management import BaseCommand, CommandError

from conversation_kit.db.batches import BATCH_SIZE
from conversation_kit.erasure import delete_in_batches
from conversation_kit.management.progress import Progress, threads
from conversation_kit.retention import cleanup

MAX_DAYS = 100 * 365


class Command(BaseCommand):
    help = "Delete threads that have been idle for long, and tidy up what crashes left behind."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--days", type=int, required=True, help="delete threads idle for longer than this"
        )
        parser.add_argument("--batch-size", type=int, default=BATCH_SIZE)
        parser.add_argument("--dry-run", action="store_true", help="only count them")

    def handle(self, *args: Any, days: int, batch_size: int, dry_run: bool, **options: Any) -> None:
        if not 0 <= days <= MAX_DAYS:
            raise CommandError(f"--days must be from 0 to {MAX_DAYS}.")
        if batch_size < 1:
            raise CommandError("--batch-size must be at least 1.")
        idle = cleanup.idle_threads(timedelta(days=days))
        if dry_run:
            self.stdout.write(f"Would delete {threads(idle.count())}.")
            return
        progress = Progress(self.stderr, "Deleted", idle.count())
        for count in delete_in_batches(idle, batch_size):
            progress.add(count)
        self.stdout.write(f"Deleted {threads(progress.count)}.")
        cleanup.tidy()
