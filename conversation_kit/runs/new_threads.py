"""Making a thread for its first prompt."""

from conversation_kit.exceptions import ThreadNotFound
from conversation_kit.models import Thread, Tombstone
from conversation_kit.models.subjects import columns_for
from conversation_kit.requests import RunRequest
from conversation_kit.text.cleaning import as_title


def create_thread(request: RunRequest) -> Thread:
    """Call inside a transaction, which a deleted thread's id rolls back."""
    thread: Thread = Thread.objects.create(
        pk=request.thread_id,
        owner_id=request.user.pk,
        guest=request.identity.guest,
        agent=request.agent,
        **columns_for(request.subject),
        # A title is shown to staff, so it never quotes what the middleware has yet to see.
        title="" if request.waited else as_title(request.prompt),
    )
    # Afterwards, since the insert has waited for a deletion in progress.
    if Tombstone.covers(request.thread_id):
        raise ThreadNotFound(request.thread_id)
    return thread
