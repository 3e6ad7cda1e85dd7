"""What a tool puts in the ``metadata`` of its ``ToolReturn``."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Model
from django.utils.functional import Promise

#: It may be lazy, as from ``gettext_lazy`` or ``reverse_lazy``.
Text = str | Promise


@dataclass(frozen=True, slots=True)
class Card:
    """One of the site's templates, with data of JSON's types, dates, times and decimals."""

    template: str
    data: Mapping[str, Any] = field(default_factory=dict)
    #: Whether clients get the data too, and not only what the template makes of it.
    send_data: bool = False


@dataclass(frozen=True, slots=True)
class Source:
    """Something that the answer rests on. Its address is on the web, or a path on this site."""

    title: Text
    url: Text = ""
    excerpt: Text = ""


@dataclass(frozen=True, slots=True)
class Download:
    """A file for people, which the model never gets. Text is saved as UTF-8."""

    name: Text
    data: bytes | str = field(repr=False)


@dataclass(init=False, slots=True)
class Changed:
    """A row that the tool has saved or deleted, so that the page around the chat can follow."""

    model: str
    pk: str | None

    def __init__(self, obj: Model) -> None:
        # Noted now, because deleting a row clears its key.
        self.model = obj._meta.label_lower
        self.pk = None if obj.pk is None else str(obj.pk)
