"""Pydantic AI's messages as they are stored and, in ``transcript``, as people read them."""

from .marking import MARKS, marked, marks
from .serialization import ParsedHistory, describe, dump, load, serialize
from .turns import (
    Result,
    closing_results,
    find_prompt,
    prompt_id,
    prompt_of,
    prompts_newest_first,
    system_prompt,
    unanswered_calls,
)

__all__ = [
    "MARKS",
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
    "system_prompt",
    "unanswered_calls",
]
