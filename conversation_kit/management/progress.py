import time

from django.core.management.base import OutputWrapper
from django.db import reset_queries

REPORT_SECONDS = 2.0


class Progress:
    """Counts a long command's threads, and says how far it is every few seconds."""

    def __init__(self, output: OutputWrapper, verb: str, total: int | None = None) -> None:
        self.output, self.verb, self.total = output, verb, total
        self.count = 0
        self._reported = time.monotonic()

    def add(self, count: int = 1) -> None:
        self.count += count
        reset_queries()  # With DEBUG, Django would keep 9,000 of them, conversations and all.
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            self._reported = time.monotonic()
            of = f" of {self.total:,}" if self.total else ""
            self.output.write(f"{self.verb} {self.count:,}{of} threads…", style_func=str)


def threads(count: int) -> str:
    return f"{count:,} thread{'' if count == 1 else 's'}"
