"""LaTeX as MathML, which browsers draw without a script, a style attribute or a font to load."""

import re
from html import escape, unescape
from xml.etree import ElementTree

from math_core import LatexError, LatexToMathML

#: A longer formula is shown as written.
MAX_FORMULA_CHARS = 4000

INLINE_FORMULA = '<span class="ck-math" dir="ltr">'
BLOCK_FORMULA = '<span class="ck-math ck-block" dir="ltr" tabindex="0">'

converter = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)

# All else that the converter writes is left out, and an element's words are kept.
TAGS = {
    *("math", "mfrac", "mi", "mmultiscripts", "mn", "mo", "mover", "mpadded"),
    *("mphantom", "mprescripts", "mroot", "mrow", "mspace", "msqrt", "mstyle", "msub", "msubsup"),
    *("msup", "mtable", "mtd", "mtext", "mtr", "munder", "munderover", "b", "i"),
}
ATTRIBUTES = {
    *("accent", "accentunder", "columnspan", "depth", "display", "displaystyle", "form", "height"),
    *("largeop", "linethickness", "lspace", "mathvariant", "maxsize", "minsize", "movablelimits"),
    *("rspace", "scriptlevel", "stretchy", "symmetric", "width"),
}
#: A strict Content Security Policy forbids style attributes, and Chromium cannot draw an
#: ``menclose``'s notations, so ``code.css`` has these classes.
STYLES = {
    "text-align: left": "ck-left",
    "text-align: right": "ck-right",
    "padding-left: 0": "ck-joined",
    "padding-left:1em": "ck-apart",
    "border-top": "ck-rule-top",
    "border-bottom": "ck-rule-bottom",
    "border-left": "ck-rule-left",
    "border-right": "ck-rule-right",
    "box": "ck-box",
    "strike": "ck-cancelled",
}

# A formula's own macros could double its size at each step.
DEFINITION = re.compile(r"\\(?:(?:new|renew|provide)command|[egx]?def|let)(?![A-Za-z])")
ENTITY = re.compile(r"&\w+;")
PERCENT = re.compile(r"(?<!\\)%")
ROW_GAP = re.compile(r"(?<=\\\\)\[-?[\d.]+ ?(?:pt|e[mx]|[mc]m|in|px)\]")
EQUATION_TAG = re.compile(r"\\tag\{([^{}]*)\}")


def render_formula(source: str) -> str:
    """Return HTML for a formula in its delimiters. Bad LaTeX is shown as written."""
    is_block = source.startswith((r"\[", "$$", r"\begin"))
    edge = 0 if source.startswith(r"\begin") else 2 if is_block or source[0] != "$" else 1
    math = _convert(source[edge : len(source) - edge], is_block)
    if math is None:
        return f'<span class="ck-verbatim" dir="ltr">{escape(source)}</span>'
    return f"{BLOCK_FORMULA if is_block else INLINE_FORMULA}{math}</span>"


def _convert(latex: str, is_block: bool) -> str | None:
    if len(latex) > MAX_FORMULA_CHARS or DEFINITION.search(latex):
        return None
    latex = PERCENT.sub(r"\\%", latex)  # Or "5% of 80" would be 5 and a comment.
    latex = EQUATION_TAG.sub(r"\\qquad\\text{(\1)}", latex)
    latex = ROW_GAP.sub("", latex)  # The converter would draw the "[6pt]" of "\\[6pt]".
    latex = latex.replace("{split}", "{aligned}")  # The converter knows only the second name.
    if "\\\\" in latex:  # Outside an environment, the lines would be run together.
        latex = rf"\begin{{gathered}}{latex}\end{{gathered}}"
    try:
        mathml = converter.convert_with_local_state(latex, displaystyle=is_block)
        xml = ENTITY.sub(lambda found: escape(unescape(found[0])), mathml)  # It uses HTML's names.
        math = ElementTree.fromstring(xml)  # noqa: S314 - The converter writes no DOCTYPE.
        return _write(math) if any(math.itertext()) else None
    except (LatexError, ElementTree.ParseError, RecursionError):
        return None


def _write(math: ElementTree.Element) -> str:
    for element in math.iter():
        style = element.get("style", "") + element.get("notation", "")
        element.attrib = {name: value for name, value in element.items() if name in ATTRIBUTES}
        if classes := [name for rule, name in STYLES.items() if rule in style]:
            element.set("class", " ".join(classes))
        if element.tag not in TAGS:
            element.tag = "span" if element.tag in {"a", "span"} else "mrow"
    return ElementTree.tostring(math, "unicode", short_empty_elements=False)
