"""What was spent outside a run's own requests."""

import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from .base import ExactCharField, KitModel
from .threads import Thread

MAX_ACCOUNT_CHARS = 128


class Spend(KitModel):
    """A sub-agent's or a title's usage, or what the site recorded. Its columns are a run's.

    A negative row takes a sub-agent's usage off the model of the run that includes it.
    """

    key = models.UUIDField(default=uuid.uuid4, editable=False)
    thread = models.ForeignKey(Thread, models.SET_NULL, null=True, related_name="spends")
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    payer = models.CharField(max_length=64, blank=True)
    account = ExactCharField(_("account"), max_length=MAX_ACCOUNT_CHARS, blank=True)
    agent = models.CharField(_("agent"), max_length=100, blank=True)
    model = models.CharField(_("model"), max_length=200, blank=True)
    input_tokens = models.BigIntegerField(_("input tokens"), default=0)
    cache_read_tokens = models.BigIntegerField(_("cached tokens"), default=0)
    output_tokens = models.BigIntegerField(_("output tokens"), default=0)
    # In US dollars. NULL when the price is unknown.
    cost = models.DecimalField(_("cost"), max_digits=18, decimal_places=8, null=True)
    started_at = models.DateTimeField(_("started"), default=timezone.now)

    class Meta:
        verbose_name = _("spend")
        verbose_name_plural = _("spends")
        default_permissions = ()
        indexes = [
            models.Index(fields=["payer", "started_at"], name="ck_spend_payer_started"),
            models.Index(fields=["account", "started_at"], name="ck_spend_account_started"),
            models.Index(fields=["started_at"], name="ck_spend_started"),
        ]

    def __str__(self) -> str:
        return str(self.key)
