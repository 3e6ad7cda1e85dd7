"""Proxies for the admin's lists, which leave a site free to register the models themselves."""

from django.utils.translation import gettext_lazy as _

from .runs import Run
from .threads import Feedback, Thread


class FailedRun(Run):
    """Gives the admin's list of failures its place."""

    class Meta:
        proxy = True
        verbose_name = _("failed run")
        verbose_name_plural = _("failed runs")
        default_permissions = ()


class RatedAnswer(Feedback):
    """Gives the admin's list of ratings its place."""

    class Meta:
        proxy = True
        verbose_name = _("rating")
        verbose_name_plural = _("ratings")
        default_permissions = ()


class InboxThread(Thread):
    """Gives the admin's inbox its place."""

    class Meta:
        proxy = True
        verbose_name = _("thread")
        verbose_name_plural = _("inbox")
        default_permissions = ()
