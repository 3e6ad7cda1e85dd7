"""One view of a thread's files, whether they were uploaded or came inside a message."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from io import BytesIO
from typing import IO

from django.utils.translation import gettext
from pydantic_ai.messages import BinaryContent

from conversation_kit.exceptions import Refused
from conversation_kit.models import Attachment

from . import conversions, inline
from .readers.base import TEXT


@dataclass(frozen=True, slots=True)
class Measure:
    """The type and size of what the model would get of a file."""

    media_type: str
    size: int
    #: The characters of a text, or the pages of a PDF.
    length: int


class ThreadFile(ABC):
    """A file in a thread. Its methods block."""

    #: Unlike the name, unique in the thread.
    id: str
    name: str
    media_type: str
    size: int

    @abstractmethod
    def open(self) -> IO[bytes]:
        """Open the original."""

    def read_text(self) -> str:
        """Return the whole text of a text file, a workbook or a document, or raise ``Refused``."""
        if self.measure().media_type != TEXT:
            raise Refused("unsupported_type", gettext("This file cannot be read as text."))
        return self.read_converted().decode(errors="replace")

    @abstractmethod
    def measure(self) -> Measure: ...

    @abstractmethod
    def read_converted(self, limit: int | None = None) -> bytes:
        """Return what the model would get, or its first ``limit`` bytes."""

    def __repr__(self) -> str:
        return f"<ThreadFile {self.id}>"


class StoredFile(ThreadFile):
    """An upload."""

    def __init__(self, row: Attachment) -> None:
        self.id, self.name = str(row.pk), row.name
        self.media_type, self.size = row.media_type, row.size
        self._row = row

    def open(self) -> IO[bytes]:
        opened: IO[bytes] = self._row.file.storage.open(self._row.file.name or "", "rb")
        return opened

    def measure(self) -> Measure:
        conversions.ensure_converted(row := self._row)
        return Measure(row.converted_type, row.converted_size, row.length)

    def read_converted(self, limit: int | None = None) -> bytes:
        conversions.ensure_converted(row := self._row)
        return conversions.read(row.converted or row.file, limit)


class InlineFile(ThreadFile):
    """A file that came inside a message."""

    def __init__(self, content: BinaryContent) -> None:
        self.id = self.name = inline.name_for(content.data, content.media_type)
        self.media_type, self.size = content.media_type, len(content.data)
        self._data = content.data

    def open(self) -> IO[bytes]:
        return BytesIO(self._data)

    def measure(self) -> Measure:
        converted = inline.convert(self._data, self.media_type)
        return Measure(converted.media_type, len(converted.data), converted.length)

    def read_converted(self, limit: int | None = None) -> bytes:
        return inline.convert(self._data, self.media_type).data[:limit]


def stored_files(thread_id: str) -> list[ThreadFile]:
    rows = Attachment.objects.filter(thread=thread_id, is_download=False)
    return [StoredFile(row) for row in rows.order_by("created_at", "pk")]
