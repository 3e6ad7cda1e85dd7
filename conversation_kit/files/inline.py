"""Files that a client put in a message itself. The conversation holds their originals."""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence

from cachetools import LRUCache, cached
from pydantic_ai.messages import BinaryContent, ModelMessage, UserContent, UserPromptPart

from conversation_kit import history
from conversation_kit.conf import MIB
from conversation_kit.exceptions import Refused

from . import types
from .converting import pdf_text
from .readers.base import Converted, type_by_signature

CACHE_BYTES = 64 * MIB


def items_of(part: object) -> Sequence[UserContent]:
    """Return the items of a prompt, unless it is only a string."""
    if isinstance(part, UserPromptPart) and not isinstance(part.content, str):
        return part.content
    return ()


def prompts_in(messages: Iterable[ModelMessage]) -> Iterator[Sequence[UserContent]]:
    """Yield the items of users' prompts. A tool's files come in the same kind of part."""
    for message in messages:
        for part in message.parts:
            if (items := items_of(part)) and history.prompt_of(message):
                yield items


def files_in(messages: Iterable[ModelMessage]) -> Iterator[BinaryContent]:
    items = (item for prompt in prompts_in(messages) for item in prompt)
    return (item for item in items if isinstance(item, BinaryContent))


def name_for(data: bytes, media_type: str) -> str:
    """Return a name that is the same on every turn. A client sends none."""
    return f"file-{hashlib.sha256(data).hexdigest()[:8]}{types.extension_for(media_type)}"


def check(items: Iterable[UserContent]) -> None:
    """Refuse a new prompt's files as their uploads would be. Blocks."""
    for item in items:
        if isinstance(item, BinaryContent):
            check_allowed(item)
            types.check_allowed("", convert(item.data, item.media_type).original_type)


def check_allowed(file: BinaryContent) -> None:
    name = name_for(file.data, file.media_type)
    types.check_allowed(name, file.media_type)
    types.check_allowed(name, type_by_signature(file.data) or "")


def convert(data: bytes, media_type: str, *, as_text: bool = False, name: str = "") -> Converted:
    """Return what the model gets, or a PDF's text, or raise ``Refused``. Blocks."""
    if isinstance(result := _result(data, media_type, as_text, name), Refused):
        raise Refused(result.code, result.message)
    return result


def _weight(result: Converted | Refused) -> int:
    # The floor bounds the number of entries.
    floor = CACHE_BYTES // 4096
    return floor + (len(result.data) + len(result.preview) if isinstance(result, Converted) else 0)


# Recent results are kept by the original's digest, since they have no row to be kept in.
@cached(
    LRUCache(CACHE_BYTES, getsizeof=_weight),
    key=lambda data, *rest: (hashlib.sha256(data).digest(), *rest),
    lock=threading.Lock(),
)
def _result(data: bytes, media_type: str, as_text: bool, name: str) -> Converted | Refused:
    name = name or name_for(data, media_type)
    try:
        return pdf_text(data) if as_text else types.convert(data, name)
    except Refused as refused:
        if refused.code == "unavailable":
            raise
        if refused.code != "unsupported_type" or media_type.startswith("image/"):
            return Refused(refused.code, refused.message)  # Without the frames and their bytes.
    # Sound, video and the like are left to the model.
    return Converted(original_type=media_type, media_type=media_type, data=data)
