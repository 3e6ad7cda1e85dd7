from argparse import ArgumentParser
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db.models import QuerySet

from conversation_kit.access import auditing
from conversation_kit.conversations.backends import StoreFailed
from conversation_kit.db.dates import midnight
from conversation_kit.db.encryption import MissingKey
from conversation_kit.management.progress import Progress, threads
from conversation_kit.models import Thread
from conversation_kit.transfer import exporting
from conversation_kit.transfer.importing import find_user


class Command(BaseCommand):
    help = "Write threads, with their runs and attachments, as JSON Lines."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--output", type=Path, required=True, metavar="FILE")
        parser.add_argument("--user", metavar="USERNAME", help="only this user's threads")
        for name, side in [("--since", "after"), ("--until", "before")]:
            wording = f"only threads last active on or {side} this day"
            parser.add_argument(name, type=day, metavar="YYYY-MM-DD", help=wording)

    def handle(self, *args: Any, output: Path, **options: Any) -> None:
        chosen = self.chosen(options["user"], options["since"], options["until"])
        progress = Progress(self.stderr, "Exported", chosen.count())
        output = Path(output).resolve()
        if output.exists() and not output.is_file():
            raise CommandError(f"{output} is not a regular file.")
        try:
            # Moved into place at the end, so that a failure spoils no earlier export.
            with TemporaryDirectory(dir=output.parent) as folder:
                draft = Path(folder, output.name)
                draft.touch(mode=0o600)
                with draft.open("wb") as file:
                    for thread_id, line in exporting.lines(chosen):
                        auditing.note_read(thread_id, None, "export")
                        file.write(line)
                        progress.add()
                draft.replace(output)
        except OSError as error:
            raise CommandError(f"Nothing was written to {output}: {error.strerror}.") from error
        except MissingKey as error:
            raise CommandError(f"Nothing was written to {output}. {error}") from error
        except StoreFailed as error:
            raise CommandError(f"Nothing was written to {output}. {error}.") from error
        self.stdout.write(f"Exported {threads(progress.count)} to {output}.")

    def chosen(self, name: str | None, since: date | None, until: date | None) -> QuerySet[Thread]:
        chosen = Thread.objects.all()
        if name is not None:
            if not (user := find_user(name)):
                raise CommandError(f"There is no user {name!r}.")
            chosen = chosen.filter(owner=user)
        if since:
            chosen = chosen.filter(updated_at__gte=midnight(since))
        if until and until < date.max:
            chosen = chosen.filter(updated_at__lt=midnight(until + timedelta(days=1)))
        return chosen


def day(text: str) -> date:
    return date.fromisoformat(text)
