from .threads import ThreadAdmin
from .usage import UsageAdmin

__all__ = ["ThreadAdmin", "UsageAdmin"]
