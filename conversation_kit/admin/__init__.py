from .reviewing import FailedRunAdmin, RatedAnswerAdmin
from .threads import ThreadAdmin
from .usage import UsageAdmin

__all__ = ["FailedRunAdmin", "RatedAnswerAdmin", "ThreadAdmin", "UsageAdmin"]
