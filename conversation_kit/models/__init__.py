"""The kit's tables."""

from .attachments import Attachment, attachment_path, attachment_storage
from .base import ExactCharField
from .runs import Approval, Run, Usage, lease_lapsed
from .threads import THREAD_ID_PATTERN, ArchivedTurn, Feedback, Thread, Tombstone

__all__ = [
    "THREAD_ID_PATTERN",
    "Approval",
    "ArchivedTurn",
    "Attachment",
    "ExactCharField",
    "Feedback",
    "Run",
    "Thread",
    "Tombstone",
    "Usage",
    "attachment_path",
    "attachment_storage",
    "lease_lapsed",
]
