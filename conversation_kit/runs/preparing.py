"""What the assistant says of a request: whether it may run, its subject, model and payer."""

from dataclasses import replace
from typing import Any

from django.utils.translation import gettext

from conversation_kit import history
from conversation_kit.access import policy, subjects
from conversation_kit.assistants import BillingAccount, call_hook, get_assistant
from conversation_kit.concurrency.workers import in_database_thread, in_site_thread
from conversation_kit.conf import conf
from conversation_kit.conversations.threads import StoredThread
from conversation_kit.exceptions import Refused
from conversation_kit.history import seeds, transcript
from conversation_kit.middleware.limits import check_seed
from conversation_kit.models import Run, Tombstone
from conversation_kit.requests import RunRequest

from . import approvals, contexts


async def prepare(request: RunRequest, stored: StoredThread) -> RunRequest:
    """Return the request as the middleware gets it."""
    if request.approver:
        await policy.check_in_scope(request.approver, request.thread_id)
    alias = stored.row.agent if stored.row else request.agent
    if alias not in conf.AGENTS:
        raise Refused("invalid", gettext("This site has no agent of that name."))
    assistant, sent = get_assistant(alias), request.untrusted
    if not stored.messages and await _would_bring_back(request):
        sent = replace(sent, history=())
    request = replace(
        request,
        agent=alias,
        stored=stored,
        untrusted=sent,
        tools=sent.tools if assistant.accept_client_tools else (),
        context=sent.context if assistant.accept_client_context else (),
        state=sent.state if assistant.accept_client_state else None,
    )
    goes_back = stored.pending or request.replace or request.context_of
    if assistant.accept_client_context and goes_back and not sent.context:
        request = replace(request, context=await in_database_thread(contexts.of_question, request))
    subject = await _subject(request, is_owner_here=not (request.work or request.approver))
    await policy.check_may_chat(request)
    if not stored.row and subject is None and subjects.has_subjects(alias):
        await in_site_thread(subjects.check_needs_none, request)
    if not assistant.allow_attachments and await _has_files(request):
        policy.check_may_attach(alias)
    choices = await call_hook(assistant.get_model_choices, request.user)
    if request.model_choice and request.model_choice not in choices:
        raise Refused("invalid", gettext("That model is not on offer."))
    call = approvals.answered_by(request) or next(iter(stored.paused_on), None)
    if choices and call and not (request.model_choice or request.prompt):
        paused = Run.objects.filter(pk=call.run_id)
        earlier = await in_database_thread(paused.values_list("model_choice", flat=True).first)
        request = replace(request, model_choice=earlier or "")
    return await _completed(request, subject, choices)


async def prepare_again(request: RunRequest) -> RunRequest:
    """Ask again for a request that was stored. Its sender may have lost their access since."""
    await policy.check_may_still_chat(request)
    subject = await _subject(request, is_owner_here=False)
    choices = await call_hook(get_assistant(request.agent).get_model_choices, request.user)
    return await _completed(request, subject, choices)


async def _would_bring_back(request: RunRequest) -> bool:
    """A stale tab may still send the words of a thread that was deleted, however long ago."""
    if not isinstance(request.untrusted.history, seeds.SentHistory):
        return False
    tombstone = Tombstone.objects.filter(pk=Tombstone.digest_of(request.thread_id))
    return await in_database_thread(tombstone.exists)


async def _subject(request: RunRequest, *, is_owner_here: bool) -> Any:
    try:
        return await subjects.asubject_for(request, request.stored.row)
    except subjects.SubjectLost:
        if is_owner_here:
            raise
        raise subjects.owner_lost_subject() from None


async def _completed(request: RunRequest, subject: Any, choices: Any) -> RunRequest:
    choice = request.model_choice if request.model_choice in choices else ""
    if subject is not None or request.subject is not None or choice != request.model_choice:
        request = replace(request, subject=subject, model_choice=choice)
    account: object = await call_hook(get_assistant(request.agent).get_billing_account, request)
    if not isinstance(account, BillingAccount | None):
        raise TypeError("get_billing_account returns a BillingAccount or None.")
    return request if account == request.account else replace(request, account=account)


async def _has_files(request: RunRequest) -> bool:
    may_seed = conf.CLIENT_HISTORY == "seed" and not request.stored.messages
    check_seed(seed := request.untrusted.history if may_seed else ())
    questions = (message for message in await seeds.read(seed) if history.prompt_of(message))
    seeded = any(transcript.words_and_files(question)[1] for question in questions)
    return bool(request.attachments or request.untrusted.files or seeded)
