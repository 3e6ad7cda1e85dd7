"""A file in a thread, as the site's code gets it."""

from abc import ABC, abstractmethod
from typing import IO


class ThreadFile(ABC):
    """A file that was uploaded, or came inside a message. Its methods block."""

    #: Unlike the name, unique in the thread.
    id: str
    name: str
    media_type: str
    size: int

    @abstractmethod
    def open(self) -> IO[bytes]:
        """Open the original."""

    @abstractmethod
    def read_text(self) -> str:
        """Return the whole text of anything but an image, or raise ``Refused``."""

    def __repr__(self) -> str:
        return f"<ThreadFile {self.id}>"
