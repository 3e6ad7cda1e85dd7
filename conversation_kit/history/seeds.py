"""The chat so far, which some clients send with every prompt and only a new thread uses."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from django.utils.functional import SimpleLazyObject
from pydantic_ai.messages import ModelMessage
from pydantic_core import to_json


class SentHistory(SimpleLazyObject):  # type: ignore[type-arg]
    """Messages that are loaded when first read: a megabyte of them holds up every other chat."""

    #: As the client sent them.
    sent: Sequence[Any]

    def __init__(self, sent: Sequence[Any], load: Callable[[], list[ModelMessage]]) -> None:
        super().__init__(load)
        self.__dict__["sent"] = sent

    @property
    def size(self) -> int:
        return len(to_json(self.sent, inf_nan_mode="null"))


def lazy(sent: Sequence[Any], load: Callable[[], list[ModelMessage]]) -> Sequence[ModelMessage]:
    return cast(Sequence[ModelMessage], SentHistory(sent, load)) if sent else ()
