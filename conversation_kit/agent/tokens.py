"""About how many tokens a model will count. Close enough to cut by, and to stand in for usage."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    BinaryContent,
    ModelMessage,
    ModelResponse,
    NativeToolReturnPart,
    TextContent,
    TextPart,
    ThinkingPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters

from conversation_kit import history

#: Of UTF-8, so that scripts with more tokens to a character count for more.
BYTES_PER_TOKEN = 4
PER_FILE = 1000
#: Of a PDF, most of whose bytes are fonts and pictures.
PDF_BYTES_PER_TOKEN = 100
PER_PART = 4
#: A model does not reason by copying out this many characters of what a tool found.
LONG_QUOTE = 40


def in_text(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN


def in_messages(messages: Iterable[ModelMessage]) -> int:
    return sum(PER_PART + _in_part(part) for message in messages for part in message.parts)


def written_in(response: ModelResponse) -> int:
    """Count what the model wrote: its words, its reasoning and its calls."""
    words = [p.content for p in response.parts if isinstance(p, TextPart)]
    thoughts = [p.content for p in response.parts if isinstance(p, ThinkingPart)]
    # A provider may put what its own tools found into the reasoning, which the model only reads.
    found = [p.content for p in response.parts if isinstance(p, NativeToolReturnPart)]
    for quote in _long_texts(found):
        thoughts = [thought.replace(quote, "") for thought in thoughts]
    calls = (
        f"{p.tool_name}{p.args or ''}" for p in response.parts if isinstance(p, BaseToolCallPart)
    )
    return sum(in_text(text) + 1 for text in [*words, *thoughts, *calls] if text)


def _long_texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _long_texts(item)
    elif isinstance(value, str) and len(value) >= LONG_QUOTE:
        yield value


def start_of_last(messages: Sequence[ModelMessage], limit: int) -> int:
    """Return where the latest turns that fit begin, or 0 if all do. The last turn always counts."""
    start, size = 0, 0
    for index in reversed(range(len(messages))):
        size += in_messages([messages[index]])
        if size > limit and start:
            return start
        if history.starts_turn(messages[index]):
            start = index
    return 0


def beside_messages(parameters: ModelRequestParameters) -> int:
    """Count what every request carries: the instructions and the tools."""
    tools = [*parameters.function_tools, *parameters.output_tools]
    texts = [f"{tool.description}{tool.parameters_json_schema}" for tool in tools]
    return sum(map(in_text, [*texts, *(p.content for p in parameters.instruction_parts or ())]))


def _in_part(part: object) -> int:
    match part:
        case UserPromptPart(content=[*items]):
            return sum(map(_in_item, items))
        case BaseToolCallPart():
            return in_text(str(part.args))
        case BaseToolReturnPart():
            return in_text(part.model_response_str()) + sum(map(_in_item, part.files))
        case ThinkingPart():  # Providers drop that of earlier turns.
            return 0
    content = getattr(part, "content", None)
    return in_text(content) if isinstance(content, str) else 0


def _in_item(item: object) -> int:
    match item:
        case str(text) | TextContent(content=text):
            return in_text(text)
        case BinaryContent(media_type="application/pdf"):
            return max(len(item.data) // PDF_BYTES_PER_TOKEN, PER_FILE)
        case BinaryContent() if item.media_type.startswith("text/"):
            return len(item.data) // BYTES_PER_TOKEN
    return PER_FILE
