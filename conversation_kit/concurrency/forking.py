"""A forked child has none of the kit's threads, so it forgets them and what they held."""

import os
from collections.abc import Callable

_parents: list[object] = []


def reset_in_child(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=reset)


def leave_to_parent(inherited: object) -> None:
    """Keep an object from being collected, which would close its sockets for both processes."""
    _parents.append(inherited)
