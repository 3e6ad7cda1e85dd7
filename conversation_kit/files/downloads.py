"""Files that a tool makes for people. They are kept like uploads, and never converted."""

import mimetypes

from conversation_kit.db.transactions import lock_thread, write_transaction
from conversation_kit.models import Attachment, Thread

from . import storing, types


def store(thread_id: str, name: str, data: bytes) -> Attachment:
    """Give a file to a thread and its owner. Blocks."""
    download = Attachment(
        thread_id=thread_id,
        is_download=True,
        name=name,
        media_type=mimetypes.guess_type(name)[0] or types.UNKNOWN,
        size=len(data),
    )
    try:
        storing.write(download.file, data)
        with write_transaction():
            # Locked, since a guest may be signing in, or the thread may be being deleted.
            if (thread := lock_thread(thread_id)) is None:
                raise Thread.DoesNotExist(thread_id)
            download.owner_id, download.guest = thread.owner_id, thread.guest
            download.save(force_insert=True)
            storing.mark_held(download.file)
    except BaseException:
        storing.discard(download.file)
        raise
    return download
