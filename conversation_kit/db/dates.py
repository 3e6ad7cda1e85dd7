from datetime import date, datetime, time

from django.conf import settings
from django.utils import timezone


def midnight(day: date) -> datetime:
    """Return when a day begins in the current time zone, on a site with or without ``USE_TZ``."""
    zone = timezone.get_current_timezone() if settings.USE_TZ else None
    return datetime.combine(day, time(), zone)
