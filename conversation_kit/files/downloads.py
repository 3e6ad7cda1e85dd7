"""Files that a tool makes for people. They are kept like uploads, and never converted."""

import mimetypes

from django.core.files.base import ContentFile

from conversation_kit.db.transactions import write_transaction
from conversation_kit.models import Attachment, Thread

from . import conversions, types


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
        download.file.save("download", ContentFile(data), save=False)
        with write_transaction():
            # Locked, since a guest may be signing in, or the thread may be being deleted.
            owners = Thread.objects.select_for_update().values_list("owner", "guest")
            download.owner_id, download.guest = owners.get(pk=thread_id)
            download.save(force_insert=True)
    except BaseException:
        conversions.delete_files(download.file)
        raise
    return download
