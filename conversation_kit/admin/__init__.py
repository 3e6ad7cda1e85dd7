from .inbox import InboxAdmin
from .reviewing import FailedRunAdmin, RatedAnswerAdmin
from .subjects import ThreadInline
from .threads import ThreadAdmin
from .usage import UsageAdmin

__all__ = [
    "FailedRunAdmin",
    "InboxAdmin",
    "RatedAnswerAdmin",
    "ThreadAdmin",
    "ThreadInline",
    "UsageAdmin",
]
