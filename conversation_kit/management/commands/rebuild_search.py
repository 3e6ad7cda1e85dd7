from typing import Any

from django.core.management import BaseCommand

from conversation_kit.conversations.backends import get_backend
from conversation_kit.db.transactions import write_transaction
from conversation_kit.management.progress import Progress, threads
from conversation_kit.models import Passage, Thread
from conversation_kit.search import index


class Command(BaseCommand):
    help = "Make the text that searches read anew, from every thread's conversation."

    def handle(self, *args: Any, **options: Any) -> None:
        if not get_backend().keeps_text_in_row:
            with write_transaction():
                Thread.objects.exclude(indexed_bytes=None).update(indexed_bytes=None)
                Passage.objects.all().delete()
            self.stdout.write("The site has its own store, so no search text is kept.")
            return
        progress = Progress(self.stderr, "Read", Thread.objects.count())
        for count in index.rebuild(Thread.objects.all()):
            progress.add(count)
        self.stdout.write(f"Rebuilt the search text of {threads(progress.count)}.")
