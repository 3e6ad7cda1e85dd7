"""One view of a thread's files, whether they were uploaded or came inside a message."""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from typing import IO

from django.utils.translation import gettext
from pydantic_ai.messages import BinaryContent

from conversation_kit.exceptions import Refused
from conversation_kit.models import Attachment
from conversation_kit.values.files import ThreadFile

from . import conversions, inline, storing
from .readers.base import PDF, TEXT, Converted, Notes


@dataclass(frozen=True, kw_only=True, slots=True)
class Form:
    """What the model can get of a file."""

    media_type: str
    #: Returns that many of its first bytes, or all of them. Blocks.
    read: Callable[[int | None], bytes]
    #: In bytes, unless it is text.
    size: int = 0
    #: The characters of a text, the pages of a PDF, or the pieces of an image.
    length: int = 0
    piece_sizes: Sequence[int] = ()
    notes: Notes = field(default_factory=dict)


class SendableFile(ThreadFile):
    """A file, with the forms in which a model can get it."""

    def read_text(self) -> str:
        if (form := self.form()).media_type == PDF:
            form = self.text_form()
        if form.media_type != TEXT:
            raise Refused("unsupported_type", gettext("This file cannot be read as text."))
        return form.read(None).decode(errors="replace")

    @abstractmethod
    def form(self) -> Form:
        """Return its usual form, or raise ``Refused`` or ``FileNotFoundError``."""

    @abstractmethod
    def text_form(self) -> Form:
        """Return the text of a file whose usual form is a PDF."""


class StoredFile(SendableFile):
    """An upload."""

    def __init__(self, row: Attachment) -> None:
        self.id, self.name = str(row.pk), row.name
        self.media_type, self.size = row.media_type, row.size
        self._row = row

    def open(self) -> IO[bytes]:
        return storing.open_file(self._row.file)

    def form(self) -> Form:
        conversions.ensure_converted(row := self._row)
        if not row.converted_type:  # It awaits screening.
            original = conversions.fetch_again(row.file, None)
            return _form_of(inline.convert(original, row.media_type, name=row.name), {})
        return Form(
            media_type=row.converted_type,
            read=partial(conversions.fetch_again, row.converted or row.file),
            size=row.converted_size,
            length=row.length,
            piece_sizes=row.piece_sizes or (),
            notes={} if row.converted_type == PDF else row.parsed_notes,
        )

    def text_form(self) -> Form:
        if conversions.awaits_screening(row := self._row):
            text = inline.convert(self.form().read(None), PDF, as_text=True)
            row.notes = json.dumps(text.notes)  # They go with a text that takes this one's place.
            return _form_of(text, {"as_text": ""})
        conversions.ensure_text(row)
        return Form(
            media_type=TEXT,
            read=partial(conversions.fetch_again, row.text),
            length=row.text_length,
            notes={"as_text": "", **(row.parsed_notes)},
        )


class InlineFile(SendableFile):
    """A file that came inside a message."""

    def __init__(self, content: BinaryContent) -> None:
        self.id = self.name = inline.name_for(content.data, content.media_type)
        self.media_type, self.size = content.media_type, len(content.data)
        self._data = content.data

    def open(self) -> IO[bytes]:
        return BytesIO(self._data)

    def form(self) -> Form:
        return _form_of(inline.convert(self._data, self.media_type), {})

    def text_form(self) -> Form:
        text = inline.convert(self.form().read(None), PDF, as_text=True)
        return _form_of(text, {"as_text": ""})


def _form_of(converted: Converted, notes: Notes) -> Form:
    return Form(
        media_type=converted.media_type,
        read=lambda limit: converted.data[:limit],
        size=len(converted.data),
        length=converted.length,
        piece_sizes=converted.piece_sizes,
        notes=notes | converted.notes,
    )


def stored_files(thread_id: str) -> list[SendableFile]:
    rows = Attachment.objects.filter(thread=thread_id, is_download=False, waits_with="")
    return [StoredFile(row) for row in rows.order_by("created_at", "pk")]
