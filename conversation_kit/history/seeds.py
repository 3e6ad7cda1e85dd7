"""The chat so far, which some clients send with every prompt and only a new thread uses."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from django.utils.functional import SimpleLazyObject
from pydantic_ai.messages import ModelMessage
from pydantic_core import to_json

Load = Callable[[], list[ModelMessage]]


class SentHistory(SimpleLazyObject):  # type: ignore[type-arg]
    """Messages that are loaded when first read: a megabyte of them holds up every other chat."""

    #: What each message says, as the client sent it, without tool calls and the like.
    said: Sequence[Any]

    def __init__(self, said: Sequence[Any], load: Load) -> None:
        super().__init__(load)
        self.__dict__["said"] = said

    @property
    def size(self) -> int:
        return len(to_json(self.said, inf_nan_mode="null"))


def lazy(said: Sequence[Any], load: Load) -> Sequence[ModelMessage]:
    return cast(Sequence[ModelMessage], SentHistory(said, load)) if said else ()
