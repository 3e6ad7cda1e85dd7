"""The chat so far, which some clients send with every prompt and only a new thread uses."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar, cast

from django.utils.functional import SimpleLazyObject
from pydantic_ai.messages import ModelMessage
from pydantic_core import to_json

from conversation_kit.concurrency.tasks import collect_in_turns

T = TypeVar("T")
Load = Callable[[], Iterator[ModelMessage]]


class SentHistory(SimpleLazyObject):  # type: ignore[type-arg]
    """Messages that are loaded when first read: a megabyte of them holds up every other chat."""

    #: What each message says, as the client sent it, without tool calls and the like.
    said: Sequence[Any]
    load: Load

    def __init__(self, said: Sequence[Any], load: Load) -> None:
        super().__init__(lambda: list(load()))
        self.__dict__.update(said=said, load=load)

    @property
    def size(self) -> int:
        return len(to_json(self.said, inf_nan_mode="null"))


def lazy(
    said: Sequence[Any], pieces: Sequence[T], load: Callable[[T], list[ModelMessage]]
) -> Sequence[ModelMessage]:
    sent = SentHistory(said, lambda: chain.from_iterable(map(load, pieces)))
    return cast(Sequence[ModelMessage], sent) if said else ()


async def read(sent: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Load a client's history without holding up other chats."""
    return await collect_in_turns(sent.load() if isinstance(sent, SentHistory) else sent)
