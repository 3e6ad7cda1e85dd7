import re
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import pytest
from django.utils.safestring import SafeString
from hypothesis import given, settings
from hypothesis import strategies as st

from conversation_kit.history.transcript import Entry
from conversation_kit.markdown import SAFE_URL, blocks, render
from conversation_kit.rendering import highlighting, maths
from conversation_kit.rendering.documents import readable
from conversation_kit.rendering.highlighting import MAX_CODE_CHARS, MAX_LINE_CHARS

TAGS = {
    *"a blockquote br code del div em hr li ol p pre span strong sup ul".split(),  # noqa: SIM905
    *"h1 h2 h3 h4 h5 h6 table tbody td th thead tr".split(),  # noqa: SIM905
    *maths.TAGS,
}
ATTRIBUTES = {"aria-level", "class", "dir", "href", "rel", "start", "tabindex", "target", "value"}
ATTRIBUTES |= maths.ATTRIBUTES


class Parsed(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.text, self.tags, self.attributes, self.open = "", [], [], []
        self.feed(render(markdown))
        self.close()
        self.links = [value for name, value in self.attributes if name == "href"]

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs
        if tag not in {"br", "hr"}:
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


def test_the_result_needs_no_escaping_in_a_template():
    assert isinstance(render("a"), SafeString)
    assert render("**a** & b") == '<p dir="auto"><strong>a</strong> &amp; b</p>'


@pytest.mark.parametrize(
    "text",
    [
        "Use List<String> here",
        "vector<std::string> names",
        "my_var_name and other_var_name",
        "<script>alert(1)</script>",
        '<img src="https://example.com/a.png" onerror="alert(1)">',
        "<!-- a comment -->",
        "[click](javascript:alert(1))",
        "[click](data:text/html,x)",
        "<javascript:alert(1)>",
        "It costs $5 to $10, or ~3 to ~4 euros",
        "a < b && c > d",
        "~$120B (~$55B to one supplier)",
        "US$5/US$6, $5-$10, 5$ = 4$, $5 = $4 + $1 and $a_b/$c",
        r"$HOME\bin:$PATH and $x=$(date)",
        r"$ 2\,000 $ for \{1\;2\}",
        r"\begin{pmatrix} 1 \\ *cut* short",
        "Mario's ($$) or Luigi's ($$), from $$ to $$$",
        "[A-1001]: shipped",
        'rows[i](x "y") and ![a](b)',
        "2*3*4, a*b*c, длина*ширина*высота, 5米*3米*2米",
        "2**10 + 3**4 and x**y + a**b",
        "长*宽*高，张*三和李*四，王**，赵**。",
        "138****5678 和 139****1234",
        "j***@example.com or m***a@example.com",
        "f(**a) and g(**b)",
        "src/*.py, lib/*.js, a/**/b/**/c and __init__.py",
        r"C:\_old\*.txt and \\server\share",
        r"%USERPROFILE%\.ssh, C:\Users\John Smith\.ssh\config and ..\..\src",
        'COUNT(*) and COUNT(*), "*" and "*"',
        "SELECT a.*, b.*, c.* FROM a",
        "Key: $$ = moderate; Luigi's is $$.",
        ">5 kg",
        r"a lone \) or \(",
    ],
)
def test_text_reads_as_written(text):
    parsed = Parsed(text)
    assert (parsed.text, parsed.tags) == (text, ["p"])


@pytest.mark.parametrize(
    ("text", "words", "link"),
    [
        ("![a cat](https://example.com/c.png)", "a cat", "https://example.com/c.png"),
        (
            "![](https://example.com/c.png)",
            "https://example.com/c.png",
            "https://example.com/c.png",
        ),
        ("[![badge](https://example.com/b.png)](/orders/)", "badge", "/orders/"),
        ("<help@example.com>", "help@example.com", "mailto:help@example.com"),
        ("(See https://example.com/a_(b).)", None, "https://example.com/a_(b)"),
        ("https://example.com/?a=1&b=2, then", None, "https://example.com/?a=1&b=2"),
        ("https://example.com/_a_/~b?c[]=1", None, "https://example.com/_a_/~b?c[]=1"),
        ("链接 https://example.com/a，谢谢", None, "https://example.com/a"),
        ("请看https://example.com/a谢谢", None, "https://example.com/a"),
        ("「https://example.com/wiki/東京」です", None, "https://example.com/wiki/東京"),
        ("https://example.com/a، شكرا", None, "https://example.com/a"),
        ("https://example.com/हिन्दी।", None, "https://example.com/हिन्दी"),
        ('[Returns](/help/ "Thirty days")', "Returns (Thirty days)", "/help/"),
    ],
)
def test_images_and_addresses_become_links(text, words, link):
    parsed = Parsed(text)
    assert (parsed.text, parsed.tags, parsed.links) == (words or text, ["p", "a"], [link])


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**注意：**请先登录", "<strong>注意：</strong>请先登录"),
        ("这是**“重点”**内容", "这是<strong>“重点”</strong>内容"),
        ("**一：**甲，**二：**乙", "<strong>一：</strong>甲，<strong>二：</strong>乙"),
        ("これは*「重要」*です", "これは<em>「重要」</em>です"),
        ("*강조*를 **体积**：长*宽*高", "<em>강조</em>를 <strong>体积</strong>：长*宽*高"),
        ("**138****5678**", "<strong>138****5678</strong>"),
        ("**50%**를", "<strong>50%</strong>를"),
        ("**Note:**this", "<strong>Note:</strong>this"),
        ("**$5**/month, **A**pple", "<strong>$5</strong>/month, <strong>A</strong>pple"),
        ("~~$9~~ **~$5**", "<del>$9</del> <strong>~$5</strong>"),
        (r"\[1\] \*a\*", "[1] *a*"),
    ],
)
def test_emphasis_works_in_any_script(text, html):
    assert render(text) == f'<p dir="auto">{html}</p>'


def test_a_links_definition_is_used_and_shown():
    parsed = Parsed("See [1] and [this][1].\n\n[1]: https://a.b/c\n[2]: https://a.b/d")
    assert parsed.text == "See [1] and this.[1]: https://a.b/c[2]: https://a.b/d"
    assert parsed.links == ["https://a.b/c"] * 4 + ["https://a.b/d"] * 2


def test_footnotes_stay_where_they_were_written():
    assert blocks("A claim.[^1] Not [^a-z].\n\n[^1]: A note\n[^2]: Unused") == [
        '<p dir="auto">A claim.<sup>[1]</sup> Not [^a-z].</p>',
        '<div dir="auto" class="ck-footnote"><sup>[1]</sup> A note</div>',
        '<div dir="auto" class="ck-footnote"><sup>[2]</sup> Unused</div>',
    ]


@pytest.mark.parametrize(
    ("text", "symbols", "is_block"),
    [
        (r"\(\pi r^2\)", "πr2", False),
        (r"面积**\(a_1 * b_1\)**是", "面积a1∗b1是", False),
        (r"\(5% x\)", "5%x", False),
        (r"\[ \frac{a}{b} \]", "ab", True),
        ("$$E = mc^2$$", "E=mc2", True),
        ("$$ x + y $$", "x+y", True),
        ("$$\na\n=\nb\n- c\n$$", "a=b−c", True),
        ("> \\[\n> a\n> + b\n> \\]", "a+b", True),
        ("1. So\r\n   $$\r\n   a\r\n   > b\r\n   $$", "Soa>b", True),
        (r"\(\sin x \iff a < b\)", "sin\N{FUNCTION APPLICATION}x⟺a<b", False),
        (r"$$\begin{split}a &= b \\ &= c\end{split}$$", "a=b=c", True),
        (r"\[a \tag{1}\]", "a(1)", True),
        ("| a |\n|-|\n| \\(|x|\\) |", "a|x|", False),
    ],
)
def test_latex_becomes_mathml(text, symbols, is_block):
    parsed = Parsed(text)
    assert (parsed.text, parsed.tags.count("math")) == (symbols, 1)
    assert (("display", "block") in parsed.attributes) == is_block


@pytest.mark.parametrize(
    ("text", "shown", "blocks"),
    [
        (r"It is $2\,000$ for $n \in \{1, 2\}$.", "It is 2000 for n∈{1,2}.", [False, False]),
        ("设$x$为 $a_1*b_1*c$, at $5", "设x为 a1∗b1∗c, at $5", [False, False]),
        (
            "\\begin{pmatrix} 1 \\\\\n2 \\end{pmatrix} or \\begin{pmatrix}3\\end{pmatrix}",
            "(12) or (3)",
            [True, True],
        ),
    ],
)
def test_latex_between_single_dollars_or_in_a_bare_environment(text, shown, blocks):
    assert Parsed(text).text == shown
    assert ['display="block"' in tag for tag in re.findall("<math.*?>", render(text))] == blocks


@pytest.mark.parametrize(
    ("text", "direction"),
    [
        ("PayPal برای این سفارش در دسترس نیست.", "rtl"),
        ("- **Apple Pay Later** לא זמין\n- `pip install a b c`", "rtl"),
        ("https://example.com/a غير متاح", "rtl"),
        ("چای is the word for tea.", "ltr"),
        ("Hello محمد", "auto"),
        ("Ça va très bien", "auto"),
    ],
)
def test_a_block_runs_the_way_of_its_language(text, direction):
    first, second = blocks(f"{text}\n\nPlain")

    assert re.search(r'dir="(\w+)"', first)[1] == direction
    assert second == '<p dir="auto">Plain</p>'


@pytest.mark.parametrize(
    "text",
    [
        "Paris shuts at noon \ue200cite\ue202turn0search3\ue202turn1news2\ue201.",
        "\ue203Paris shuts\ue204 at noon【4:0†hours.pdf】.",
        '\ue200entity\ue202["city","Paris","in France"]\ue201 shuts at noon. \ue200cite\ue202tu',
    ],
)
def test_a_providers_private_marks_are_hidden(text):
    assert Parsed(text).text == "Paris shuts at noon."
    assert readable(Entry(kind="assistant", text=text)) == "Paris shuts at noon."


def test_a_gap_between_rows_is_not_drawn():
    assert Parsed(r"\[\begin{matrix} 1 \\[6pt] 2 \end{matrix}\]").text == "12"


def test_a_formulas_lines_are_kept_apart():
    assert Parsed(r"$$a = 1 \\ b = 2$$").tags.count("mtr") == 2


@pytest.mark.parametrize(
    "text",
    [
        r"\(\unknown{a}_1 *b* \{ <i>\)",
        r"$$\frac{a$$",
        r"\[ \frac{a}{b} \\ *cut* short",
        r"\(\href{javascript:alert(1)}{a}\)",
        r"\(\newcommand{\a}[1]{#1#1}\a{\a{x}}\)",
        r"\(\)",
        pytest.param(r"\(" + "x^{" * 990 + "x" + "}" * 990 + r"\)", id="deep"),
        pytest.param(r"\(" + "xy" * maths.MAX_FORMULA_CHARS + r"\)", id="long"),
    ],
)
def test_bad_latex_shows_as_written(text):
    parsed = Parsed(text)
    assert parsed.text == text
    assert "math" not in parsed.tags


def test_a_formula_has_no_style_id_or_link():
    latex = r"\begin{align}\color{red}a &= \text{<script>} \label{b} \\ \eqref{b}\end{align}"
    parsed = Parsed(f"$${latex}$$")
    assert "<script>" in parsed.text and "mtable" in parsed.tags
    assert set(parsed.tags) <= TAGS - {"a"}
    assert {name for name, _ in parsed.attributes} <= ATTRIBUTES


def test_a_table_keeps_the_cells_that_have_no_column():
    html = render("| a | b |\n|-|-|\n| `x|y` | 2 | 3 |")
    assert '<td><code dir="ltr">x|y</code></td><td>2 | 3</td>' in html


def test_items_keep_their_numbers():
    assert '<li>a</li><li value="2">b</li><li value="1">c</li>' in render("3. a\n2. b\n1. c")
    assert "value" not in render("1. a\n1. b\n1. c")


def test_a_table_has_alignment_and_line_breaks():
    html = render("| a | b |\n|---|--:|\n| 1<br>2 | 3 |")
    assert '<tbody><tr><td>1<br>2</td><td class="ck-right">3</td></tr></tbody>' in html


def test_a_list_keeps_its_first_number_and_its_ticks():
    assert render("3. [x] a\n4. b") == '<ol dir="auto" start="3"><li>☑ a</li><li>b</li></ol>'


def test_code_is_highlighted_a_line_to_an_element():
    html = render('```python\ndef f():\n    """a\n    <b>"""\n```')
    assert '<span><span class="ck-keyword">def</span> <span class="ck-name">f</span>():\n' in html
    assert '<span><span class="ck-string">    &lt;b&gt;&quot;&quot;&quot;</span>\n</span>' in html


@pytest.mark.parametrize("language", ["python", "console", "php", "raw", "nothing", '"><b>', ""])
@pytest.mark.parametrize("code", ["\n\n$ if <a>\n\tb\n", "x" * (MAX_LINE_CHARS + 1) + "\n"])
def test_code_is_never_changed(language, code):
    assert Parsed(f"```{language}\n{code}```").text == language + code


def test_an_answer_is_coloured_only_so_far():
    code = "pass\n" * (MAX_CODE_CHARS // 8)
    coloured = ["ck-keyword" in html for html in blocks(f"```py\n{code}```\n" * 3)]
    assert coloured == [True, False, False]


def test_code_is_coloured_once_for_all_who_read_it(monkeypatch):
    calls, highlight = [], highlighting.highlight
    monkeypatch.setattr(highlighting, "highlight", lambda *a: calls.append(a) or highlight(*a))
    text = "```python\n" + "read_by(six, tabs)\n" * 500 + "```"

    with ThreadPoolExecutor(6) as tabs:
        assert len(set(tabs.map(render, [text] * 6))) == 1
    assert len(calls) == 1


def test_broken_characters_are_replaced():
    assert Parsed("a\0b \ud83d \ufdd0").text == "a\ufffdb \ufffd \ufffd"


def test_deep_nesting_is_no_error():
    assert len(blocks("> " * 5000 + "a")) == 1


PIECES = [
    *"*_`~[]()<>!|#\"'&\\ \n\ta",
    *["\n\n", "```", "- ", "1. ", "> ", "|-|\n", "<script>", "javascript:", "https://a.b", "]: "],
    *["**", "~~", "$$", r"\(", r"\)", r"\[", r"\]", "](", "[^", "[^1]", "[^1]: ", ' "', "    "],
    *["\n|-|-|\n", "\n---\n", "\r", "，", "%", "[x]", "[x]: /y\n"],
]
WORDS = ["café", "слово", "λέξη", "كلمة", "מילה", "शब्द", "คำ", "词语", "ことば", "낱말", "👩‍🔧"]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_gives_balanced_harmless_html(text):
    parsed = Parsed(text)
    assert not parsed.open
    assert set(parsed.tags) <= TAGS
    assert {name for name, _ in parsed.attributes} <= ATTRIBUTES
    assert all(map(SAFE_URL.match, parsed.links))


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(st.permutations(WORDS), st.lists(st.lists(st.sampled_from(PIECES), max_size=5), min_size=11))
def test_no_word_is_dropped_or_moved(words, marks):
    text = "".join("".join(around) + word for around, word in zip(marks, words, strict=False))
    shown = Parsed(text.replace("](https", "] (https")).text  # A link hides its address.
    places = [shown.index(word) for word in words]
    assert places == sorted(places)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from([p for p in PIECES if p not in {"```", "`", "\r"}] + WORDS)))
def test_any_code_is_shown_as_written(pieces):
    code = "".join(pieces) + "\n"
    assert Parsed(f"```\n{code}```").text == code
