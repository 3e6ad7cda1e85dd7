"""Sources from tools, and those that providers cite."""

import pytest
from pydantic_ai.messages import (
    Citation,
    DocumentCitationSource,
    ModelResponse,
    TextPart,
    WebCitationSource,
)

from conversation_kit import chat
from tests.support.agents import call, script
from tests.support.showing import activities_in
from tests.support.staffing import THREADS, save_thread, signed_in, staff_with, turn


def stored_sources(user):
    messages = signed_in(user).get("/chat/threads/t/messages/").json()["messages"]
    return [[c["title"], c["url"], c["excerpt"]] for *_, c in activities_in(messages)]


def test_a_result_has_each_source_once(user):
    policy, manual = ["Returns", "/help/", "30 days"], ["Manual", "", "Page 3"]
    web = ["Returns", "https://example.com/a", ""]
    found = [policy, manual, ["Again", "/help/", "More"], web, ["Manual", "", "Page 4"]]

    chat.ask("t", script(call("search", sources=found)), user=user)

    assert stored_sources(user) == [policy, manual, web]
    assert (
        "Source: Returns /help/ “30 days”"
        in signed_in(user).get("/chat/threads/t/download.md").text
    )


@pytest.mark.parametrize("url", ["javascript:alert(1)", " JavaScript:a//", "data:text/html,a"])
def test_an_address_that_could_run_is_left_out(user, url):
    chat.ask("t", script(call("search", sources=[["Title", url]])), user=user)

    assert stored_sources(user) == [["Title", "", ""]]


def test_a_provider_cites_pages_and_documents(user):
    sources = [
        WebCitationSource("https://example.com/a", title="A <page>", excerpts=["One"]),
        DocumentCitationSource(title="terms.pdf", excerpts=["Two"]),
        DocumentCitationSource(excerpts=["Three"]),
    ]
    parts = [TextPart(text, citations=[Citation(sources)]) for text in ["So ", "it says."]]
    save_thread("t", [turn("Why?")[0], ModelResponse(parts)], user)

    assert stored_sources(user) == [
        ["A <page>", "https://example.com/a", "One"],
        ["terms.pdf", "", "Two"],
        ["", "", "Three"],
    ]
    admin = staff_with("read_thread").get(f"{THREADS}t/change/").text
    assert [admin.count(f">{words}<") for words in ["A &lt;page&gt;", "terms.pdf"]] == [1, 1]
