"""The ledger of all that was used."""

import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from .base import ExactCharField, KitModel
from .threads import Thread

MAX_ACCOUNT_CHARS = 128


class Spend(KitModel):
    """What one model used: in a run, with its sub-agents and summaries, or beside any run."""

    # That of its run, if it has one.
    key = models.UUIDField(default=uuid.uuid4, editable=False)
    # 1 in the row of the model that answered, so that a run is counted once.
    runs = models.PositiveSmallIntegerField(default=0, db_default=0)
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
    # Whether some of the tokens were not reported by the provider.
    estimated = models.BooleanField(default=False, db_default=False)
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


class Usage(Spend):
    """Gives the admin's usage page its place and its permission."""

    class Meta:
        proxy = True
        verbose_name = _("usage")
        verbose_name_plural = _("usage")
        default_permissions = ("view",)
