"""The field for every column that holds words, and the storage of every file."""

import logging
from typing import IO, TYPE_CHECKING, Any

from django.core.files.base import ContentFile, File
from django.core.files.storage import Storage, storages
from django.db import NotSupportedError, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.expressions import CombinedExpression, RawSQL
from django.db.models.functions import Cast

from conversation_kit.conf import conf
from conversation_kit.db import encryption

if TYPE_CHECKING:
    TextField = models.TextField[Any, Any]
else:
    TextField = models.TextField

logger = logging.getLogger("conversation_kit")


class WordsField(TextField):
    """A text that is plain in Python and, if the site has keys, encrypted in the database.

    Without its key it loads as ``Sealed``, so that its row can still be listed and deleted. One
    that is ``needed`` raises instead, since no run may be started or settled without it.
    """

    def __init__(self, *args: Any, needed: bool = False, **kwargs: Any) -> None:
        self.needed = needed
        super().__init__(*args, **kwargs)

    def from_db_value(self, value: str | None, *args: object) -> str | None:
        text = value and encryption.decrypt(value)
        if self.needed and isinstance(text, encryption.Sealed):
            logger.error("%s", error := encryption.MissingKey(str(self)))
            raise error
        return text

    def get_db_prep_save(self, value: Any, connection: BaseDatabaseWrapper) -> Any:
        return self._encrypted(super().get_db_prep_save(value, connection))

    def _encrypted(self, value: Any) -> Any:
        """Reach the texts in a choice among values too, which is what ``bulk_update`` builds."""
        match value:
            case str():
                return encryption.encrypt(value)
            case models.Value():
                return models.Value(self._encrypted(value.value), models.TextField())
            case models.When():
                (value := value.copy()).result = self._encrypted(value.result)
            case models.Case() | Cast():
                parts = [self._encrypted(part) for part in value.get_source_expressions()]
                (value := value.copy()).set_source_expressions(parts)
            case models.Func() | CombinedExpression() | RawSQL() if encryption.in_use():
                raise NotSupportedError(
                    f"{self} is encrypted. Change it in Python, and not in SQL."
                )
        return value


def words_fields(model: type[models.Model]) -> list[WordsField]:
    return [field for field in model._meta.fields if isinstance(field, WordsField)]


class WordsStorage(Storage):
    """The site's storage, with files that are plain in Python and, if it has keys, encrypted."""

    @property
    def inner(self) -> Storage:
        return storages[conf.ATTACHMENT_STORAGE]

    def save(self, name: str | None, content: IO[Any], max_length: int | None = None) -> str:
        data = b"".join(
            chunk.encode() if isinstance(chunk, str) else chunk for chunk in File(content).chunks()
        )
        stored = encryption.encrypt_bytes(encryption.newest_key(), data)
        return self.inner.save(name, ContentFile(stored), max_length)

    def _open(self, name: str, mode: str = "rb") -> "File[Any]":
        stored = self.inner.open(name, "rb")
        head = stored.read(len(encryption.MARK))
        if head != encryption.MARK.encode() and stored.seekable():
            stored.seek(0)
            return stored
        with stored:
            return ContentFile(encryption.decrypt_bytes(head + stored.read()), name)

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return file.size

    def delete(self, name: str) -> None:
        self.inner.delete(name)

    def exists(self, name: str) -> bool:
        return self.inner.exists(name)

    def path(self, name: str) -> str:
        return self.inner.path(name)

    def url(self, name: str | None) -> str:
        return self.inner.url(name)
