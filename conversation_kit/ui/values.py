"""What a tool puts in the ``metadata`` of its ``ToolReturn``."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.utils.functional import Promise

#: It may be lazy, as from ``gettext_lazy`` or ``reverse_lazy``.
Text = str | Promise


@dataclass(frozen=True, slots=True)
class Card:
    """One of the site's templates, with data of JSON's types, dates, times and decimals."""

    template: str
    data: Mapping[str, Any] = field(default_factory=dict)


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
