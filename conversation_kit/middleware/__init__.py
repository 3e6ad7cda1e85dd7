"""Middleware wraps the start of a run, as Django's wraps a view.

A middleware is a callable that is given the next handler and returns an async handler. It may
pass on a changed request, or raise ``Refused``.
"""

from .chain import Handler
from .limits import LimitsMiddleware
from .sanitize import SanitizeHistoryMiddleware

__all__ = ["Handler", "LimitsMiddleware", "SanitizeHistoryMiddleware"]
