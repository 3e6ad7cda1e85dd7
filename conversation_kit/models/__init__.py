"""The kit's tables."""

from .attachments import Attachment, attachment_path, attachment_storage
from .base import ExactCharField
from .files import StrayFile, UploadAttempt
from .lists import FailedRun, InboxThread, RatedAnswer
from .runs import Approval, PendingWork, Run, lease_lapsed
from .search import Passage
from .subjects import ThreadRelation
from .threads import THREAD_ID_PATTERN, ArchivedTurn, Feedback, Thread, Tombstone
from .usage import Spend, Usage

__all__ = [
    "THREAD_ID_PATTERN",
    "Approval",
    "ArchivedTurn",
    "Attachment",
    "ExactCharField",
    "FailedRun",
    "Feedback",
    "InboxThread",
    "Passage",
    "PendingWork",
    "RatedAnswer",
    "Run",
    "Spend",
    "StrayFile",
    "Thread",
    "ThreadRelation",
    "Tombstone",
    "UploadAttempt",
    "Usage",
    "attachment_path",
    "attachment_storage",
    "lease_lapsed",
]
