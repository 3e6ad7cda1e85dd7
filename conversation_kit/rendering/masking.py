"""Hiding from the Markdown parser the punctuation that a model did not mean as markup.

Each such character is swapped for one of Unicode's noncharacters, which exist for a program's own
use, and swapped back when the HTML is written. So a mask that falls inside code does no harm, and
no line moves.
"""

import re
import string

from conversation_kit.text.cleaning import REPLACEMENT, database_safe

MASKS = "".join(map(chr, range(0xFDD0, 0xFDF0)))
#: Stands for nothing. The parser takes it for a letter.
FILLER = "\uffff"
#: Stands on both sides of a whole formula.
FORMULA_MARK = "\ufffe"
MARKED_FORMULA = re.compile(f"{FORMULA_MARK}([^{FORMULA_MARK}]*){FORMULA_MARK}")
RESERVED = re.compile(f"[{MASKS}{FILLER}{FORMULA_MARK}]")
TO_MASKS = str.maketrans(string.punctuation, MASKS)
FROM_MASKS = str.maketrans(MASKS, string.punctuation, FILLER + FORMULA_MARK)

#: Scripts that put no space beside a word: Thai, Lao, Burmese, Khmer, Korean, Japanese, Chinese.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\uac00-\ud7af\u3040-\u30ff\u3400-\u9fff"
    "\U00020000-\U0003ffff"
)

# A formula holds no backtick and no delimiter, and ends with its paragraph at the latest.
_LATEX_PIECE = r"(?:[^\\$`\n]|\n(?![ \t>]*(?:\n|~~~))|\$(?!\$)|\\[^()\[\]`\n]|\\(?=\n))"
_LATEX = f"{_LATEX_PIECE}*"
FORMULA = re.compile(
    rf"""
      \\(?<!\\\\) (?:
          \( {_LATEX} \\\)
        | \[ (?![\w\ ,.:#-]*\w\\\]) {_LATEX} \\\]  # But \[1\] is a pair of escaped brackets.
        | (?P<bare> begin (?P<name>\{{\w+\*?\}}) {_LATEX_PIECE}*? \\end(?P=name) )
        | (?: [(\[] (?=\s|\\) | begin\{{ ) {_LATEX}  # Cut short, or still arriving.
      )
    | \$(?<![$\\A-Za-z\d]\$) (?P<single>  # Between two prices there is no sign of maths.
          (?= [^\s$] ) (?= [^$\n]*[\\^_=] | [A-Za-z]\$ ) (?:[^\\$`\n]|\\[^`\n])+
          (?<![\s/=,(-]) \$ (?![$A-Za-z\d])
      )
    | \$(?<![$\\]\$)\$ (?!\$) (?:  # Restaurants are priced $$, so it must also look like maths.
          (?!\ *=) (?= [^$\n]*[\\^=] | \ *\n[^$]*\n[ \t>]*\$\$ | [\w(][^$\n|]*[\w)!]\$\$ | \w\$\$ )
          {_LATEX} \$\$(?!\$)
        | (?<![^\n]\$\$) (?: \ (?=[^$\n]*\w)[^$\n`|]*\$\$(?=\ *(?:\n|\Z)) | (?=\n|\\) {_LATEX} )
      )
    """,
    re.VERBOSE,
)
QUOTE_MARKS = re.compile(r"(\n[ \t>]*)")

_OPERAND = rf"[^\W_{UNSPACED}]"
#: What Markdown would misread: a character that makes it worth a look, where, and what is hidden.
LITERALS = [
    (clue, re.compile(pattern), str.maketrans(marks, marks.translate(TO_MASKS)))
    for clue, pattern, marks in [
        # ~$5 (~$2 each)
        ("~", r"~(?<![~\\]~)(?!~)", "~"),
        # 2*3*4, 2**10, x**y, src/*.py and src/**/tests
        ("*", rf"\*(?:(?<=[\w)]\*)(?=\d)|(?<={_OPERAND}\*|\)\*)(?={_OPERAND}|\())", "*"),
        ("*", r"\*\*(?:(?<=[a-z\d)]\*\*)(?=\d)|(?<=\b[a-z]\*\*)(?=[a-z]\b)|(?<=/\*\*)(?=/))", "*"),
        # 138****5678 and j***@example.com
        ("**", r"\*(?<=\d\*)\*+(?=\d)", "*"),
        ("@", r"\*(?<=[A-Za-z\d]\*)\**(?=[A-Za-z\d]{0,2}@)", "*"),
        ("/*", r"/\*(?!\*)", "*"),
        # COUNT(*), "*" and SELECT a.*, b.*
        ("*", r"""\*(?:(?<=\(\*)(?=\))|(?<="\*)(?=")|(?<='\*)(?='))""", "*"),
        (".*", r"\*(?<=\w\.\*)(?=, *\w+\.\*| FROM\b| from\b)", "*"),
        # __init__.py and https://example.com/_a_/
        ("__", r"\b__[a-z]+(?:_[a-z]+)*__\b", "_"),
        ("_", r"://[^\s)]*[^\W_]", "_"),
        # C:\_old, \\server\share and a lone \(
        ("\\", r"(?:\b[A-Za-z]:|(?<!\S)\\(?=\\\w))\\[^\s|]*|\\(?<!\\\\)[()]", "\\"),
        # %HOME%\.ssh and ..\..\src
        ("\\.", r"\\(?<=[\w%.]\\)(?=\.[A-Za-z]|\.\.\\)", "\\"),
        # LaTeX outside a formula: 2\,000 and \{1, 2\}. Markdown never needs these escaped.
        ("\\", r"\\(?<!\\\\)(?:[,;:{}]|!(?!\[))", "\\"),
        # >5 kg and >= 3
        (">", r"(?<!\S)>(?=[\d=$€£¥])", ">"),
    ]
]
# 长*宽*高 and 张*三. Between such letters a star may end an emphasis, but starts none.
UNSPACED_STAR = re.compile(
    rf"\*(?:(?<![\w*]\*)(?![\s*])[^*\n]+\*|(?<=[{UNSPACED}]\*)(?=[{UNSPACED}])(?P<alone>))"
)
# A table would end a cell in the middle of `a | b`.
CODE_SPAN = re.compile(r"`[^`\n]*`")
PIPE = re.compile(r"(?<!\\)\|")
# The parser drops a link's definition, and takes "[A-1001]: shipped" for one. It keeps a footnote.
DEFINITION = re.compile(r"(\[\^[\w-]+\]:)|\]:")

# CommonMark lets no emphasis start or end between punctuation and a letter, which is where it
# does in "**注意：**请先登录". A filler stands in for the letter that it wants.
_LETTER = rf"(?:[^\W_]|[{UNSPACED}{MASKS}{FORMULA_MARK}])"
_PUNCTUATION = rf"[^\w\s*~\\{MASKS}{FORMULA_MARK}]"
_CLOSING = r"[)\]},/.，。、；：！？）]"
EMPHASIS_EDGE = re.compile(
    rf"""(?=[*~]) (?:
          (?<={_PUNCTUATION})(?<![(\[{{,/=])
          (?P<closing> (?:\*\*\*?|~~)(?={_LETTER}) | \*(?=[{UNSPACED}]) )
        | (?: (?<={_LETTER})(?:\*\*\*?|~~) | (?<=[{UNSPACED}])\* ) (?={_PUNCTUATION})(?!{_CLOSING})
    )""",
    re.VERBOSE,
)


#: OpenAI's models cite in marks that only its apps draw. An entity's holds a word of the answer.
PRIVATE_MARK = re.compile(
    r"""
      \ue200entity\ue202\["\w*",\ ?"(?P<word>[^"\n]*)"[^\ue201\n]*\ue201?
    | \ ?\ue200[a-z_]*(?:\ue202[^\ue201\n]*\ue201?|\Z)
    | [\ue203\ue204\ue206]
    | \ ?【\d+(?::\d+)?†[^】\n]{0,200}(?:】|\Z)
    """,
    re.VERBOSE,
)


def without_private_marks(text: str) -> str:
    return text if text.isascii() else PRIVATE_MARK.sub(r"\g<word>", text)


def mask(text: str) -> str:
    # At a lone carriage return, the parser can lose the rest of the line.
    text = database_safe(text).replace("\r\n", "\n").replace("\r", " ")
    if not text.isascii():
        text = without_private_marks(RESERVED.sub(REPLACEMENT, text))
    if "\\" in text or "$" in text:
        text = FORMULA.sub(_mask_formula, text)
    for clue, pattern, masks in LITERALS:
        if clue in text:
            text = _translate(pattern, masks, text)
    if "*" in text and not text.isascii():
        text = UNSPACED_STAR.sub(_mask_lone_star, text)
    if "|" in text:
        text = CODE_SPAN.sub(lambda found: PIPE.sub("|".translate(TO_MASKS), found[0]), text)
    if "]:" in text:
        text = DEFINITION.sub(lambda found: found[1] or f"]{FILLER}:", text)
    if "*" in text or "~~" in text:
        text = EMPHASIS_EDGE.sub(_fill_edge, text)
    return text


def unmask(text: str) -> str:
    return text if text.isascii() or not RESERVED.search(text) else text.translate(FROM_MASKS)


def _translate(pattern: re.Pattern[str], masks: dict[int, int], text: str) -> str:
    return pattern.sub(lambda found: found[0].translate(masks), text)


def _mask_formula(found: re.Match[str]) -> str:
    """Mask all of it, but for the marks of a quote that it stands in."""
    pieces = QUOTE_MARKS.split(found[0])
    if all(">" in marks for marks in pieces[1::2]):
        masked = "".join(p if n % 2 else p.translate(TO_MASKS) for n, p in enumerate(pieces))
    else:
        masked = found[0].translate(TO_MASKS)
    is_whole = found["bare"] or found["single"] or found[0][2:].endswith(("\\)", "\\]", "$$"))
    return f"{FORMULA_MARK}{masked}{FORMULA_MARK}" if is_whole else masked


def _mask_lone_star(found: re.Match[str]) -> str:
    return found[0] if found["alone"] is None else found[0].translate(TO_MASKS)


def _fill_edge(found: re.Match[str]) -> str:
    return FILLER + found[0] if found["closing"] else found[0] + FILLER
