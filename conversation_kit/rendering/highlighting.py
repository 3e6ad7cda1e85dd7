"""Code as lines of HTML, in the few colours that ``code.css`` gives."""

import re
import threading
from functools import cache
from html import escape
from itertools import groupby
from typing import Any

from cachetools import LRUCache, cached
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, get_all_lexers
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

# Past these, for one answer and for one line, code is shown without colours. Some lexers take
# quadratic time on a line.
MAX_CODE_CHARS = 30_000
MAX_LINE_CHARS = 500
#: How much coloured HTML a process remembers.
CACHE_CHARS = 4_000_000

LINE = re.compile(r"[^\n]*\n|[^\n]+")

COLOURS = [
    (Comment, "comment"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Generic.Deleted, "keyword"),
    (String, "string"),
    (Generic.Inserted, "string"),
    (Number, "value"),
    (Name.Builtin, "value"),
    (Name.Attribute, "value"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Decorator, "name"),
    (Name.Tag, "name"),
]

# Asking Pygments for a name that it lacks would search every installed package for plugins.
LANGUAGES = frozenset(alias for _, aliases, *_ in get_all_lexers(False) for alias in aliases)


class AnswerHighlighter:
    """Colours the code blocks of one answer, as far as its allowance goes."""

    def __init__(self) -> None:
        self.allowance = MAX_CODE_CHARS

    def __call__(self, code: str, language: str) -> list[str]:
        """Return the HTML of each line, with its line ending."""
        if len(code) > self.allowance or language.lower() not in LANGUAGES:
            return LINE.findall(escape(code))
        self.allowance -= len(code)
        return LINE.findall(_remembered(code, language))


def highlight(code: str, language: str) -> str:
    """Return HTML in which no element spans two lines."""
    language = language.lower()
    if language not in LANGUAGES or max(map(len, code.split("\n"))) > MAX_LINE_CHARS:
        return escape(code)
    tokens = list(_lexer(language).get_tokens(code))
    if "".join(text for _, text in tokens) != code:  # A few lexers drop what they cannot place.
        return escape(code)
    runs = groupby(tokens, lambda token: _colour(token[0]))
    return "".join(_paint("".join(text for _, text in run), colour) for colour, run in runs)


def _cache_size(html: str) -> int:
    return len(html) + 300  # An entry's own weight, so that tiny ones are bounded too.


# With the condition, tabs that open a thread together wait for the first one's result.
@cached(LRUCache(CACHE_CHARS, _cache_size), condition=threading.Condition())
def _remembered(code: str, language: str) -> str:
    return highlight(code, language)


def _paint(text: str, colour: str) -> str:
    if not colour:
        return escape(text)
    lines = escape(text).split("\n")
    return "\n".join(line and f'<span class="ck-{colour}">{line}</span>' for line in lines)


@cache
def _lexer(language: str) -> Lexer:
    return find_lexer_class_by_name(language)(stripnl=False, ensurenl=False, startinline=True)


@cache
def _colour(kind: Any) -> str:
    return next((colour for family, colour in COLOURS if kind in family), "")
