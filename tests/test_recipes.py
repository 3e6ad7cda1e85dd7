"""The manual's recipes, taken from its text."""

import sys
import types
from pathlib import Path

import pytest

from conversation_kit import chat, usage
from conversation_kit.testing import Script, call
from tests.helpdesk import remembering
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.run_examples import examples
from tests.support.servers import ROOT, Server, free_port


@pytest.fixture
def recipe(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")

    def load(word):
        [source] = [code for code in examples(ROOT / "docs" / "recipes.md") if word in code]
        monkeypatch.setitem(sys.modules, "recipe", module := types.ModuleType("recipe"))
        exec(source, vars(module))
        return module

    return load


def test_an_mcp_server_is_used_while_it_is_up(recipe, use_agent, user, tmp_path):
    use_agent((module := recipe("MCPToolset")).agent)
    module.HANDBOOK_URL = f"http://127.0.0.1:{free_port()}/mcp"
    with Script("Hi"):
        assert chat.ask("t", "hello", user=user).text == "Hi"

    server = Server(tmp_path / "mcp.log", "-m tests.support.handbook {port}").start()
    module.HANDBOOK_URL = f"{server.url}/mcp"
    try:
        with Script(call("opening_hours"), "Until five.") as script:
            chat.ask("t", "When are you open?")
    finally:
        server.kill()

    assert script.results == {"opening_hours": "Nine to five."}
    with Script("Hi again"):
        assert chat.ask("t", "hello").text == "Hi again"


def test_a_sub_agent_answers_its_tool_and_is_counted(recipe, use_agent, user):
    use_agent(recipe("translator").agent)

    with Script(call("translate", text="Hello"), "Hallo", "It is Hallo.") as script:
        answer = chat.ask("t", "Hello in German?", user=user)

    assert (script.results, answer.text) == ({"translate": "Hallo"}, "It is Hallo.")
    assert (answer.usage.requests, usage.total().tokens) == (3, answer.usage.total_tokens)


def test_a_note_reaches_only_that_users_other_threads(use_agent, user, stranger):
    assert Path(remembering.__file__).read_text() in (ROOT / "docs" / "recipes.md").read_text(
        "utf-8"
    )
    use_agent(remembering.Remembering)

    with Script(call("remember", fact="Likes tea"), "Noted.", "Tea?", "Coffee?") as script:
        for thread_id, asker in [("a", user), ("b", user), ("c", stranger)]:
            chat.ask(thread_id, "Hi", user=asker)

    assert ["Likes tea" in sent[-1].instructions for sent in script.requests[2:]] == [True, False]
    user.delete()
    assert not remembering.Note.objects.exists()
