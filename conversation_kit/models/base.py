"""What the kit's models have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

from conversation_kit.db.managers import PrimaryQuerySet

if TYPE_CHECKING:
    CharField = models.CharField[Any, Any]
else:
    CharField = models.CharField


class ExactCharField(CharField):
    """Tells ``t`` from ``T`` on MySQL too, whose default collations ignore case."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        parameters = super().db_parameters(connection)
        if connection.vendor == "mysql":
            return {**parameters, "collation": "utf8mb4_bin"}
        return parameters


class KitModel(models.Model):
    """The base of the kit's models, which gives each the same manager."""

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"  # For deferred fields and ``refresh_from_db()``.
