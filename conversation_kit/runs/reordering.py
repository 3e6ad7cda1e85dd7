"""What an owner may do about a prompt that waits."""

from django.db.models import Q
from django.utils.translation import gettext

from conversation_kit.access import policy
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import Run

from . import lifecycle
from .accept import stop
from .hub import nudge


async def withdraw(thread_id: str, identity: Identity, run_id: str) -> None:
    """Take a prompt back. If its turn has come, stop its answer and raise ``Refused``."""
    await stop(thread_id, identity, run_id)
    own = policy.own_threads(identity).filter(pk=thread_id)
    if await in_database_thread(Run.objects.filter(thread__in=own, client_id=run_id).exists):
        message = gettext("It was too late to withdraw that message. Its turn had come.")
        raise Refused("too_late", message)


async def promote(thread_id: str, identity: Identity, run_id: str) -> None:
    """Stop the answer for the sake of a waiting prompt. One that waits no longer stops nothing."""
    owner = Q(**policy.owner_columns(identity))
    await in_database_thread(lifecycle.promote, thread_id, run_id, owner)
    nudge(thread_id)
