import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conversation_kit import markdown
from conversation_kit.rendering.streaming import LiveMarkdown
from tests.support.agents import say, script
from tests.support.sockets import types_of

PIECES = [
    "word ",
    "\n",
    "\n\n",
    "- ",
    "1. ",
    "> ",
    "# ",
    "```",
    "**",
    "| a ",
    "|\n|-|\n",
    "  ",
    "é",
]
PIECES += [
    "[x]",
    "[x]: /y",
    "---",
    "[^1]",
    "[^1]: ",
    "$$",
    "\\[",
    "\\]",
    "=",
    "3. ",
    "：**字",
    "\r",
    "$",
    "\\begin{a}",
    "\ue200a\ue202",
    "בא ",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_the_finished_blocks_add_up_to_the_whole(deltas):
    answer, source, shown = LiveMarkdown(), "", []
    for delta in deltas:
        answer.add(delta)
        source += delta
        if answer.due:
            patch = answer.patch()
            if not patch.row:
                shown[patch.block :] = _top_level(patch.html)
    last = answer.last_patch()

    assert "".join(shown[: last.block]) + last.html == markdown.render(source)


@pytest.mark.parametrize(
    "text",
    [
        "So:\n\n$$\na\n- b\n=\n# c\n$$\n\nDone.\n",
        "**注意：**请先\n\n[A-1]: 登录\n\n- 一\n- 二\n\n完\n",
        "3. Three\n2. Two\n1. One\n\nGo.\n",
    ],
)
def test_blocks_are_right_before_the_answer_ends(text):
    answer, shown = LiveMarkdown(), []
    for character in text:
        answer.add(character)
        if answer.due and not (patch := answer.patch()).row:
            shown[patch.block :] = _top_level(patch.html)

    assert shown == markdown.blocks(text)
    assert answer.last_patch().block == len(shown) - 1


def as_it_grows(*deltas):
    """Yield what a browser shows of one paragraph, which adds each delta unless a patch comes."""
    answer, shown = LiveMarkdown(), ""
    for delta in deltas:
        answer.add(delta)
        yield (shown := answer.patch().html if answer.due else shown + delta)


def test_a_private_mark_is_hidden_while_it_arrives():
    shown = list(as_it_grows("At noon.", "\ue200", "cite", "\ue202", "turn0", "news1", "\ue201"))

    assert set(shown) == {'<p dir="auto">At noon.</p>'}


def test_a_paragraph_turns_round_as_soon_as_its_language_shows():
    *_, turned, later = as_it_grows("PayPal", " برای", " این", " سفارش")

    assert turned.startswith('<p dir="rtl">')
    assert later == turned + " سفارش"


def _top_level(html):
    blocks, depth, start = [], 0, 0
    for tag in re.finditer(r"<(/?)(\w+)[^>]*>", html):
        if tag[2] not in {"br", "hr"}:
            depth += -1 if tag[1] else 1
        if depth == 0:
            blocks.append(html[start : (start := tag.end())])
    return blocks


@pytest.mark.parametrize(
    ("head", "unit"),
    [
        ("", "A *short* paragraph.\n\n"),
        ("", "one **endless** paragraph "),
        ("", "- an `item`\n"),
        ("- ", "one **endless** item\n  "),
        ("| a | b |\n|-|-|\n", "| 1 | 2 |\n"),
        ("```python\n", "print('hello')\n"),
    ],
)
def test_bytes_grow_linearly(head, unit):
    def sent(repeats):
        answer, size = LiveMarkdown(), 0
        for delta in [head, *[unit] * repeats]:
            answer.add(delta)
            size += len(answer.patch().html) if answer.due else 0
        return size + len(answer.last_patch().html)

    assert sent(800) < 4.5 * sent(200)


async def test_only_a_socket_that_asks_gets_html(connect):
    plain, page = await connect(), await connect(query="html=1")
    assert (await page.receive())["type"] == "ready"

    frames = await plain.ask(script(say("**Bold**")))

    assert "html" not in types_of(frames)
    html = [frame["html"] for frame in await page.until() if frame["type"] == "html"]
    assert html[-1] == '<p dir="auto"><strong>Bold</strong></p>'


async def test_html_larger_than_a_frame_comes_in_pieces(connect):
    await (await connect()).ask(script(say("<&>" * 1000, 100)))

    frames = await (await connect(query="html=1")).until("ready")

    assert all(frame["more"] for frame in frames[:-2]) and len(frames) > 3
    assert "".join(frame["html"] for frame in frames[:-1]) == markdown.render("<&>" * 100_000)
