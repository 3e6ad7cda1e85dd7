"""What people are told when the model did not get a chat as they see it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from django.utils.translation import gettext
from pydantic import TypeAdapter, ValidationError
from pydantic_ai.messages import ModelMessage

from .marking import marks

#: The mark, on a run's last message.
NOTES = "notes"

Code = Literal[
    "summarized",
    "earlier_unread",
    "turn_unread",
    "shortened",
    "file_unread",
    "file_as_text",
    "done_earlier",
]


@dataclass(frozen=True, slots=True)
class Note:
    """One thing that the model was not sent, or only in a plainer form or another place."""

    code: Code
    #: A file's name, if it has one.
    name: str = ""

    @property
    def message(self) -> str:
        file = {"name": self.name}
        match self.code:
            case "summarized":
                return gettext("From here on, the assistant has only a summary of older messages.")
            case "done_earlier":
                return gettext("This happened earlier, in a part of the chat that was replaced.")
            case "earlier_unread":
                return gettext("The assistant could not read the earlier part of this chat.")
            case "turn_unread":
                return gettext("The assistant did not read earlier messages that got no answer.")
            case "shortened":
                return gettext("The assistant read only the beginning of a long file or result.")
            case "file_unread" if self.name:
                return gettext("The assistant could not read %(name)s.") % file
            case "file_unread":
                return gettext("The assistant could not read a file.")
            case "file_as_text" if self.name:
                return gettext("The assistant read only the text of %(name)s.") % file
            case "file_as_text":
                return gettext("The assistant read only the text of a file.")


_adapter = TypeAdapter(list[Note])


def dump(notes: Sequence[Note]) -> object:
    return _adapter.dump_python(list(dict.fromkeys(notes)), exclude_defaults=True)


def on(message: ModelMessage) -> list[Note]:
    if found := marks(message).get(NOTES):
        with suppress(ValidationError):  # A later release may have written them.
            return _adapter.validate_python(found)
    return []
