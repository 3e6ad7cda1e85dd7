"""Which way a block runs. A browser goes by its first letter, which may only begin a name."""

import re

RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc]")
WORD = re.compile(r"[^\W\d_]\S*")


def direction_of(prose: str) -> str:
    """Return the value for ``dir``, which is "auto" unless the words leave no doubt."""
    if prose.isascii() or not RIGHT_TO_LEFT.search(prose):
        return "auto"
    words = WORD.findall(prose)
    right_to_left = sum(1 for word in words if RIGHT_TO_LEFT.search(word))
    # Names and addresses are written in Latin letters whatever the language.
    others = (word for word in words if not RIGHT_TO_LEFT.search(word) and "://" not in word)
    left_to_right = sum(1 for word in others if word == word.lower())
    if right_to_left > max(left_to_right, 1):
        return "rtl"
    return "ltr" if left_to_right > 3 * right_to_left else "auto"
