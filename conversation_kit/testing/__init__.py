"""For a site's own tests, under pytest or unittest."""

from .script import Script, call
from .stores import check_store

__all__ = ["Script", "call", "check_store"]
