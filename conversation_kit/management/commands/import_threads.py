from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from conversation_kit.conf import conf
from conversation_kit.management.progress import Progress, threads
from conversation_kit.models import Approval
from conversation_kit.transfer import files, importing, saving
from conversation_kit.transfer.importing import Candidate, Importer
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
            if next(files.read(path), None) is None:
                self.warn(f"{path} is empty. If it should hold threads, export or copy it again.")
        importer = self.importer(options)
        self.faults: list[str] = []
        total = sum(map(len, self.batches(paths, importer, Progress(self.stderr, "Checked"))))
        if self.faults:
            raise CommandError("\n".join(["Nothing was imported.", *self.faults]))

        imported = present = 0
        for batch in self.batches(paths, importer, Progress(self.stderr, "Imported", total)):
            new = [candidate.record for candidate in batch if candidate.record]
            saving.save(new, importer.users)
            imported, present = imported + len(new), present + len(batch) - len(new)
            for record in new:
                self.warn_of_what_waits(record)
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

    def batches(
        self, paths: Sequence[Path], importer: Importer, progress: Progress
    ) -> Iterator[list[Candidate]]:
        """Yield the lines that are sound, and note the faults of the others."""
        for path in paths:
            for batch in importer.batches(files.read(path)):
                yield [candidate for candidate in batch if not candidate.fault]
                self.faults += [f"{path}, line {c.line}: {c.fault}." for c in batch if c.fault]
                if len(self.faults) >= MAX_FAULTS:
                    del self.faults[MAX_FAULTS:]
                    return
                progress.add(len(batch))

    def warn_of_what_waits(self, record: ThreadRecord) -> None:
        if record.waiting_prompts:
            self.warn(f"Thread {record.id} has waiting prompts, which a server will now answer.")
        calls = (call for run in record.runs for call in run.approvals)
        for call in calls:
            if call.pending and call.kind == Approval.Kind.APPROVAL:
                self.warn(
                    f"Thread {record.id} waits again for approval of {call.tool_name!r}. If that "
                    "call was approved after the export, deny it now, or it can run a second time."
                )

    def warn(self, message: str) -> None:
        self.stderr.write(message, self.style.WARNING)
