"""Code as lines of HTML, in the few colours that ``code.css`` gives."""

import re
from functools import cache
from html import escape
from itertools import groupby
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, get_all_lexers
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

# Past these, code is shown without colours. Some lexers take quadratic time on a line.
MAX_CODE_CHARS = 50_000
MAX_LINE_CHARS = 500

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


def highlight(code: str, language: str) -> list[str]:
    """Return the HTML of each line, with its line ending."""
    lines, language = LINE.findall(code), language.lower()
    too_long = len(code) > MAX_CODE_CHARS or any(len(line) > MAX_LINE_CHARS for line in lines)
    if language not in LANGUAGES or too_long:
        return [escape(line) for line in lines]
    tokens = list(_lexer(language).get_tokens(code))
    if "".join(text for _, text in tokens) != code:  # A few lexers drop what they cannot place.
        return [escape(line) for line in lines]
    runs = groupby(tokens, lambda token: _colour(token[0]))
    html = "".join(_paint("".join(text for _, text in run), colour) for colour, run in runs)
    return LINE.findall(html)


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
