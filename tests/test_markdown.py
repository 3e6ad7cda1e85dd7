from html.parser import HTMLParser

import pytest
from django.utils.safestring import SafeString
from hypothesis import given, settings
from hypothesis import strategies as st

from conversation_kit.markdown import SAFE_URL, blocks, render
from conversation_kit.rendering.highlighting import MAX_LINE_CHARS

TAGS = {
    *"a blockquote br code del div em hr li ol p pre span strong ul".split(),  # noqa: SIM905
    *"h1 h2 h3 h4 h5 h6 table tbody td th thead tr".split(),  # noqa: SIM905
}
ATTRIBUTES = {"aria-level", "class", "dir", "href", "rel", "start", "tabindex", "target"}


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
    ],
)
def test_images_and_addresses_become_links(text, words, link):
    parsed = Parsed(text)
    assert (parsed.text, parsed.tags, parsed.links) == (words or text, ["p", "a"], [link])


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


def test_broken_characters_are_replaced():
    assert Parsed("a\0b \ud83d").text == "a\ufffdb \ufffd"


def test_deep_nesting_is_no_error():
    assert len(blocks("> " * 5000 + "a")) == 1


PIECES = [
    *"*_`~[]()<>!|#\"'&\\ \n\ta",
    *["\n\n", "```", "- ", "1. ", "> ", "|-|\n", "<script>", "javascript:", "https://a.b", "]: "],
]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_gives_balanced_harmless_html(text):
    parsed = Parsed(text)
    assert not parsed.open
    assert set(parsed.tags) <= TAGS
    assert {name for name, _ in parsed.attributes} <= ATTRIBUTES
    assert all(map(SAFE_URL.match, parsed.links))
