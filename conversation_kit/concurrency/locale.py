"""Django's per-request state, carried into the kit's tasks and threads."""

from dataclasses import dataclass
from datetime import tzinfo

from django.urls import get_script_prefix, set_script_prefix
from django.utils import timezone, translation


@dataclass(frozen=True, slots=True)
class RequestLocale:
    """The language, time zone and URL prefix that are active for a request."""

    language: str | None
    time_zone: tzinfo
    script_prefix: str

    @classmethod
    def current(cls) -> "RequestLocale":
        return cls(translation.get_language(), timezone.get_current_timezone(), get_script_prefix())

    def activate(self) -> None:
        if self.language:
            translation.activate(self.language)
        else:
            translation.deactivate_all()
        timezone.activate(self.time_zone)
        set_script_prefix(self.script_prefix)
