from argparse import ArgumentParser
from collections import Counter
from typing import Any

from django.core.management import BaseCommand, CommandError

from conversation_kit.db import encryption
from conversation_kit.files import storing
from conversation_kit.retention import encrypting

SETTING = "CONVERSATION_KIT_ENCRYPTION_KEYS"


class Command(BaseCommand):
    help = "Bring all stored words and files to the newest key. Safe to stop, and to repeat."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--decrypt", action="store_true", help="make them plain instead")

    def handle(self, *args: Any, decrypt: bool, **options: Any) -> None:
        key = encryption.newest_key()
        if key is None and not decrypt:
            raise CommandError(f"{SETTING} does not begin with a key to encrypt with.")
        if key and decrypt:
            self.stderr.write(f"New words are still encrypted, until {SETTING} begins with None.")
        total = Counter[encrypting.Outcome]()
        for number, batch in enumerate(encrypting.convert(None if decrypt else key), start=1):
            total += batch
            if number % 50 == 0:
                self.stderr.write(f"Looked at {total.total():,} rows and files.")
        verb = "Decrypted" if decrypt else "Encrypted"
        self.stdout.write(f"{verb} {total['changed']:,} of {total.total():,} rows and files.")
        storing.delete_strays()  # Among them old copies, if an earlier try was stopped.
        if count := total["missing key"]:
            raise CommandError(f"Left {count:,} as they are, whose key is not in {SETTING}.")
        if count := total["busy"]:
            raise CommandError(f"Left {count:,} as they are, which had a live run. Run it again.")
