"""Limits on the size of a request, and on how much one owner may run and spend."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from django.db.models import Q
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.translation import gettext

from conversation_kit import history
from conversation_kit.assistants import call_hook, get_assistant
from conversation_kit.billing.budgets import Cap
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.db.transactions import largest_statement
from conversation_kit.exceptions import Refused
from conversation_kit.files import uploads
from conversation_kit.history.seeds import SentHistory
from conversation_kit.models import PendingWork, Run, lease_lapsed
from conversation_kit.requests import RunRequest
from conversation_kit.stores import DjangoConversationStore, get_store

from .chain import Handler

#: A seed's time goes by its messages, however short, so their number is limited too.
BYTES_PER_SEED_MESSAGE = 256
#: A thread of this many bytes is not worth asking the database about.
ANY_DATABASE_TAKES = 256 * 1024


class LimitsMiddleware:
    """Refuses what is too large, and adds the owner's rate limits and budgets to the quotas."""

    def __init__(self, get_response: Handler) -> None:
        self.get_response = get_response

    async def __call__(self, request: RunRequest) -> Any:
        if request.approver:  # The owner's limits must not keep staff from deciding.
            return await self.get_response(request)
        check_sizes(request)
        quotas = list(request.quotas)
        if _exceeds(request.stored.history, ANY_DATABASE_TAKES):
            await in_database_thread(_check_database_takes, request)
        if request.identity.payer and conf.rate_limited:
            quotas.append(RateLimit(request))
        caps = [] if request.stored.handover else await caps_on(request)
        quotas += [cap.check for cap in caps]
        return await self.get_response(replace(request, quotas=quotas, caps=caps))


@dataclass(frozen=True, slots=True)
class RateLimit:
    """The quota on an owner's messages and live runs. It only reads, so it can be asked twice."""

    request: RunRequest

    def __call__(self) -> None:
        _check_rate(self.request)


async def caps_on(request: RunRequest) -> list[Cap]:
    caps: list[Cap] = []
    if payer := request.identity.payer:
        budgets = await call_hook(get_assistant(request.agent).get_budgets, request.user)
        caps += [Cap(budget, "payer", payer) for budget in budgets]
    if account := request.account:
        caps += [Cap(budget, "account", account.key) for budget in account.budgets]
    return caps


def check_sizes(request: RunRequest) -> None:
    texts = [request.prompt, *request.tool_results.values(), *(d.reason for d in request.decisions)]
    if max(map(len, texts)) > conf.MAX_PROMPT_CHARS:
        message = gettext("The message is longer than %(limit)s characters.")
        raise Refused("too_large", message % {"limit": f"{conf.MAX_PROMPT_CHARS:,}"})
    if (
        len("".join(request.deferred_results.values()).encode(errors="replace"))
        > conf.MAX_RUN_BYTES
    ):
        message = gettext("The result is larger than %(limit)s.")
        raise Refused("too_large", message % {"limit": filesizeformat(conf.MAX_RUN_BYTES)})
    uploads.check_count(len(request.attachments) + len(request.files))
    if request.history:  # A site's own sanitizer may not have asked.
        check_seed(request.untrusted.history)
    _check_thread_size(request, conf.MAX_THREAD_BYTES)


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


def _check_thread_size(request: RunRequest, limit: int) -> None:
    if _exceeds(request.stored.history, limit):
        message = gettext("This chat has reached its limit of %(limit)s. Start a new one.")
        raise Refused("too_large", message % {"limit": filesizeformat(limit)})


def _check_database_takes(request: RunRequest) -> None:
    """Quoting makes a text longer, and the answer is yet to come."""
    if isinstance(get_store(), DjangoConversationStore) and (packet := largest_statement()):
        _check_thread_size(request, packet // 2)


def _exceeds(record: history.ParsedHistory, limit: int) -> bool:
    text = record.text or ""
    # A character is one to four bytes, so most texts need no encoding to tell.
    return len(text) * 4 > limit and (len(text) if text.isascii() else len(text.encode())) > limit


def _check_rate(request: RunRequest) -> None:
    payer, since = request.identity.payer, timezone.now() - timedelta(minutes=1)
    runs = Run.objects.filter(Q(started_at__gt=since) | Q(live=True), payer=payer)
    rows = list(runs.values_list("started_at", "attempt", "live"))
    sent = sum(started > since and attempt == 1 for started, attempt, _ in rows)
    live = sum(bool(is_live) for _, _, is_live in rows)
    may_wait = request.if_busy == "queue" and (request.stored.live or request.stored.paused_on)
    if may_wait:
        sent += PendingWork.objects.filter(payer=payer, created_at__gt=since).count()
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
