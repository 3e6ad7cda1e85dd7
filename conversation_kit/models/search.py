"""The text that a search reads."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from .base import KitModel
from .cascades import cascade_and_group
from .threads import Thread
from .words import WordsField


class Passage(KitModel):
    """The words of one turn, folded for searching. Derived from the thread, and never shown."""

    thread = models.ForeignKey(Thread, cascade_and_group, related_name="passages")
    # Reasoning, tools' words, and what was withdrawn or replaced.
    staff_only = models.BooleanField()
    # Of an archived turn, which no edit changes.
    archived = models.BooleanField(default=False)
    text = WordsField()

    class Meta:
        verbose_name = _("search passage")
        verbose_name_plural = _("search passages")
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.thread_id)
