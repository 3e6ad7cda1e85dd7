"""The kit reads its own tables where it writes them."""

from typing import TypeVar

from django.db import models, router

M = TypeVar("M", bound=models.Model)


class PrimaryQuerySet(models.QuerySet[M]):
    """Reads from the primary database, unless ``using()`` names another.

    A replica may be behind, and would show an approval as open after its tool has run.
    """

    _db: str | None

    @property
    def db(self) -> str:
        # Not ``using()`` in the manager: Django refuses such a queryset inside a replica's query.
        return self._db or router.db_for_write(self.model)
