"""Pydantic AI's messages as they are stored and, in ``transcript``, as people read them."""

from .marking import KEPT_TURNS, MARKS, marked, marks
from .serialization import ParsedHistory, describe, dump, load, serialize
from .turns import (
    NEVER_RAN,
    UNKNOWN,
    WITHDRAWN,
    Result,
    closing_results,
    find_prompt,
    prompt_id,
    prompt_of,
    prompts_newest_first,
    starts_turn,
    system_prompt,
    system_request,
    turn_time,
    unanswered_calls,
)

__all__ = [
    "KEPT_TURNS",
    "MARKS",
    "NEVER_RAN",
    "UNKNOWN",
    "WITHDRAWN",
    "ParsedHistory",
    "Result",
    "closing_results",
    "describe",
    "dump",
    "find_prompt",
    "load",
    "marked",
    "marks",
    "prompt_id",
    "prompt_of",
    "prompts_newest_first",
    "serialize",
    "starts_turn",
    "system_prompt",
    "system_request",
    "turn_time",
    "unanswered_calls",
]
