from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from conversation_kit.conf import conf
from conversation_kit.management.progress import Progress, threads
from conversation_kit.transfer import files, importing
from conversation_kit.transfer.files import BadRecord
from conversation_kit.transfer.importing import Importer
from conversation_kit.transfer.schema import ThreadRecord

MAX_FAULTS = 20


class Command(BaseCommand):
    help = "Import files from export_threads, or from Pydantic AI's all_messages_json()."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", nargs="+", type=Path, metavar="FILE")
        parser.add_argument("--owner", metavar="USERNAME", help="give the threads to this user")
        parser.add_argument("--agent", help="the alias for threads that come as bare messages")
        parser.add_argument(
            "--sanitize",
            action="store_true",
            help="keep only what a client may say, as new threads: for files you do not trust",
        )
        parser.add_argument(
            "--skip-existing",
            action="store_true",
            help="pass over threads whose id is taken, even if they differ",
        )

    def handle(self, *args: Any, paths: Sequence[Path], **options: Any) -> None:
        for path in paths:
            if not path.is_file():  # Not a pipe either, because it is read twice.
                raise CommandError(f"There is no file {path}.")
        importer = self.importer(options)
        self.faults: list[str] = []
        total = sum(1 for _ in self.prepared(paths, importer, Progress(self.stderr, "Checked")))
        if self.faults:
            raise CommandError("\n".join(["Nothing was imported.", *self.faults]))

        imported = present = 0
        for record in self.prepared(paths, importer, Progress(self.stderr, "Imported", total)):
            if record is None:
                present += 1
                continue
            importing.store(record)
            imported += 1
            if options["verbosity"] > 1 or total == 1:
                self.stdout.write(f"Thread {record.id}")
        self.stdout.write(f"Imported {threads(imported)}; {present:,} already here.")
        if self.faults:  # Two records share an id, or the site changed after the check.
            raise CommandError("\n".join(["These were left out.", *self.faults]))

    def importer(self, options: dict[str, Any]) -> Importer:
        name, agent = options["owner"], options["agent"]
        if not (owner := importing.find_user(name)) and name is not None:
            raise CommandError(f"There is no user {name!r}.")
        if agent and agent not in conf.AGENTS:
            raise CommandError(f"CONVERSATION_KIT_AGENTS has no agent {agent!r}.")
        return Importer(
            owner=owner,
            agent=agent or "default",
            sanitizing=options["sanitize"],
            skipping_existing=options["skip_existing"],
        )

    def prepared(
        self, paths: Sequence[Path], importer: Importer, progress: Progress
    ) -> Iterator[ThreadRecord | None]:
        for path in paths:
            for line, item in files.read(path):
                try:
                    if isinstance(item, BadRecord):
                        raise item
                    yield importer.prepare(item)
                except BadRecord as fault:
                    self.faults.append(f"{path}, line {line}: {fault}.")
                if len(self.faults) == MAX_FAULTS:
                    return
                progress.add()
