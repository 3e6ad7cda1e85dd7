"""Limits on the size of a request, and on how much one owner may run and spend."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.template.defaultfilters import filesizeformat
from django.utils import formats, timezone
from django.utils.translation import gettext

from conversation_kit import history
from conversation_kit.assistants import Budget, call_hook, get_assistant
from conversation_kit.billing.ledger import Ledger
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.db import statements
from conversation_kit.exceptions import Refused
from conversation_kit.files import uploads
from conversation_kit.history.seeds import SentHistory
from conversation_kit.models import Run, WaitingPrompt, lease_lapsed
from conversation_kit.requests import RunRequest

from .chain import Handler

#: A seed's time goes by its messages, however short, so their number is limited too.
BYTES_PER_SEED_MESSAGE = 256

_PAYERS_RUNS = f"SELECT COUNT(*) FROM {Run._meta.db_table} WHERE payer = %s"  # noqa: S608
SENT_AND_LIVE = (
    f"SELECT ({_PAYERS_RUNS} AND started_at > %s AND attempt = 1), ({_PAYERS_RUNS} AND live = TRUE)"
)


class LimitsMiddleware:
    """Refuses what is too large, and adds the owner's rate limits and budgets to the quotas."""

    def __init__(self, get_response: Handler) -> None:
        self.get_response = get_response

    async def __call__(self, request: RunRequest) -> Any:
        if request.approver:  # The owner's limits must not keep staff from deciding.
            return await self.get_response(request)
        check_sizes(request)
        quotas = list(request.quotas)
        if request.identity.payer and conf.rate_limited:
            quotas.append(partial(_check_rate, request))
        if not request.stored.handover:
            quotas += await _budget_checks(request)
        return await self.get_response(replace(request, quotas=quotas))


async def check_budgets(request: RunRequest) -> None:
    for check in await _budget_checks(request):
        await in_database_thread(check)


async def _budget_checks(request: RunRequest) -> list[Callable[[], None]]:
    checks: list[Callable[[], None]] = []
    if payer := request.identity.payer:
        budgets = await call_hook(get_assistant(request.agent).get_budgets, request.user)
        checks += [partial(_check_budget, budget, payer=payer) for budget in budgets]
    if account := request.account:
        checks += [partial(_check_budget, b, account=account.key) for b in account.budgets]
    return checks


def check_sizes(request: RunRequest) -> None:
    texts = [request.prompt, *request.tool_results.values(), *(d.reason for d in request.decisions)]
    if max(map(len, texts)) > conf.MAX_PROMPT_CHARS:
        message = gettext("The message is longer than %(limit)s characters.")
        raise Refused("too_large", message % {"limit": f"{conf.MAX_PROMPT_CHARS:,}"})
    uploads.check_count(len(request.attachments) + len(request.files))
    if request.history:  # A site's own sanitizer may not have asked.
        check_seed(request.untrusted.history)
    if _exceeds(request.stored.history, conf.MAX_THREAD_BYTES):
        message = gettext("This chat has reached its limit of %(limit)s. Start a new one.")
        raise Refused("too_large", message % {"limit": filesizeformat(conf.MAX_THREAD_BYTES)})


def check_seed(seed: object) -> None:
    """Refuse a client's history by its size as sent, before any time goes into reading it."""
    if not isinstance(seed, SentHistory):  # The site's own middleware has put it there.
        return
    if seed.size > conf.MAX_HISTORY_BYTES:
        message = gettext("The history sent with the message is larger than %(limit)s.")
        raise Refused("too_large", message % {"limit": filesizeformat(conf.MAX_HISTORY_BYTES)})
    if len(seed.said) > (most := conf.MAX_HISTORY_BYTES // BYTES_PER_SEED_MESSAGE):
        message = gettext("The history sent with the message has more than %(limit)s messages.")
        raise Refused("too_large", message % {"limit": f"{most:,}"})


def _exceeds(record: history.ParsedHistory, limit: int) -> bool:
    text = record.text or ""
    # A character is one to four bytes, so most texts need no encoding to tell.
    return len(text) * 4 > limit and (len(text) if text.isascii() else len(text.encode())) > limit


def _check_rate(request: RunRequest) -> None:
    payer, since = request.identity.payer, timezone.now() - timedelta(minutes=1)
    sent, live = statements.first_row(Run, SENT_AND_LIVE, payer, since, payer)
    may_wait = request.if_busy == "queue" and (request.stored.live or request.stored.pending)
    if may_wait:
        sent += WaitingPrompt.objects.filter(payer=payer, created_at__gt=since).count()
    if sent >= (conf.RATE_LIMIT or 0):
        raise Refused("rate_limited", gettext("Too many messages. Wait a minute and try again."))
    if live < conf.MAX_LIVE_RUNS:
        return
    held = Run.objects.filter(payer=payer, live=True).exclude(lease_lapsed())
    if may_wait:  # It will take the place of the run that it waits for.
        held = held.exclude(thread=request.thread_id)
    if held.count() >= conf.MAX_LIVE_RUNS:
        message = gettext("Too many answers are being written. Wait for one to finish.")
        raise Refused("rate_limited", message)


def _check_budget(budget: Budget, **whose: str) -> None:
    start, end = _period(budget)
    tokens, cost = Ledger().filter(started_at__gte=start, **whose).tokens_and_cost()
    out_of_tokens = budget.tokens is not None and tokens >= budget.tokens
    if out_of_tokens or (budget.cost is not None and cost >= budget.cost):
        resets = f"{formats.date_format(end, 'DATETIME_FORMAT')} {end.tzname() or ''}".strip()
        message = (
            gettext("Your account has reached its shared usage limit. It resets on %(time)s.")
            if "account" in whose
            else gettext("You have reached your usage limit. It resets on %(time)s.")
        )
        raise Refused("over_budget", message % {"time": resets})


def _period(budget: Budget) -> tuple[datetime, datetime]:
    # The site's time zone: in their own, users could start a new day by changing it.
    zone = timezone.get_default_timezone() if settings.USE_TZ else None
    first = datetime.now(zone).date()
    if budget.period == "day":
        following = first + timedelta(days=1)
    else:
        first = first.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    return datetime.combine(first, time(), zone), datetime.combine(following, time(), zone)
