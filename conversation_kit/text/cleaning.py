"""Making text from users and models safe to encode and store."""

from pydantic_core import to_json

REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


def fix_surrogates(text: str) -> str:
    """Join surrogate pairs, and turn half a pair into U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def database_safe(text: str) -> str:
    """Mend text that is stored or searched outside JSON, where PostgreSQL rejects NUL."""
    return fix_surrogates(text).replace("\0", REPLACEMENT)


def as_title(text: str, length: int = 80) -> str:
    title = " ".join(database_safe(text.lstrip()[: length * 4]).split())
    return title if len(title) <= length else title[: length - 1].rstrip() + "…"


def after_reasoning(text: str) -> str:
    """Drop the reasoning that some models write into their text, at times with no opening tag."""
    return text.rpartition("</think>")[2].partition("<think>")[0].strip()


def clip(text: str, limit: int) -> str:
    """Shorten text until it takes at most ``limit`` bytes as a JSON string."""
    text = text[:limit]
    while text and (size := len(to_json(text))) > limit:
        text = text[: len(text) * limit // size]
    return text
