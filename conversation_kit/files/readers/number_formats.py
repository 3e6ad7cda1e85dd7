"""Excel's number formats, as far as they change what a number means."""

import re
from functools import cache
from typing import NamedTuple

#: Built-in formats of East Asian and Thai dates and times. A file gives only their numbers.
REGIONAL_DATES = [*range(27, 37), *range(50, 59), *range(71, 82)]

TOKEN = re.compile(
    r"""
      (?P<code> [0#?.,%/@] | E[+-] | General )
    | "(?P<quoted> [^"]* )"
    | \[\$ (?P<currency> [^-\]]* ) [^\]]* \]
    | \[ [^\]]* \] | [_*].  # A colour or a condition, and a gap as wide as a character.
    | \\? (?P<character> . )
    """,
    re.VERBOSE | re.IGNORECASE,
)
#: A comma after the digits divides by a thousand, and "k" or "M" then stands for that.
SCALED = re.compile(r",(?![0#?])")


class Layout(NamedTuple):
    """A format's codes, and the words before, between and after them."""

    codes: list[str]
    words: list[str]


def formatted(value: float, number_format: str) -> str:
    """Keep every digit, and add per cent, leading zeros, and the currency or unit."""
    codes, words = _layout(number_format)
    if "%" in codes:
        return f"{value * 100:.15g}%"
    digits = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel's own precision.
    if not codes or SCALED.search("".join(codes)):
        return digits
    if set(codes) == {"0"} and digits.isdigit() and len(digits) <= len(codes):
        padded = zip(words, [*digits.zfill(len(codes)), ""], strict=True)
        return "".join(word + digit for word, digit in padded).strip()
    # A sign or a bracket belongs to the positive numbers alone.
    return f"{words[0].lstrip(' +-(')}{digits}{words[-1].rstrip(' )')}"


@cache
def _layout(number_format: str) -> Layout:
    layout = Layout([], [""])
    for token in TOKEN.finditer(number_format):
        if token[0] == ";":  # The rest is for negative numbers, zero and text.
            break
        if token["code"]:
            layout.codes.append(token["code"])
            layout.words.append("")
        else:
            layout.words[-1] += token["quoted"] or token["currency"] or token["character"] or ""
    return layout
