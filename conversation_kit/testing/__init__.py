"""For a site's own tests, under pytest or unittest."""

from .stores import check_store

__all__ = ["check_store"]
