"""The kit's tables."""

from .attachments import Attachment, attachment_path, attachment_storage
from .base import ExactCharField
from .lists import FailedRun, InboxThread, RatedAnswer
from .runs import Approval, Run, Usage, WaitingPost, WaitingPrompt, lease_lapsed, scheduled
from .search import Passage
from .subjects import ThreadRelation
from .threads import THREAD_ID_PATTERN, ArchivedTurn, Feedback, Thread, Tombstone
from .usage import Spend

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
    "RatedAnswer",
    "Run",
    "Spend",
    "Thread",
    "ThreadRelation",
    "Tombstone",
    "Usage",
    "WaitingPost",
    "WaitingPrompt",
    "attachment_path",
    "attachment_storage",
    "lease_lapsed",
    "scheduled",
]
