"""The manual's examples run, and its tables and links match the code."""

import re
import subprocess
import sys

import pytest

from conversation_kit import checks
from conversation_kit.conf import PREFIX
from conversation_kit.history import endings
from tests.support.example import clean_environment
from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_examples_run(tmp_path):
    """In the example shop, because the examples are written for it."""
    environment = clean_environment(
        DATABASE_URL=f"sqlite:///{tmp_path}/db",
        DJANGO_SETTINGS_MODULE="example_project.settings",
        OPENAI_API_KEY="unused",
        PYTHONPATH=str(ROOT),
    )
    command = [sys.executable, "-m", "tests.support.run_examples", *PAGES[1:]]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    expected = sum(page.read_text("utf-8").count("```python") for page in PAGES[1:])
    expected -= sum(text(name).count("```python\n# ") for name in ["tenants.md", "tutorial.md"])
    assert result.stdout.splitlines()[-1] == f"Ran {expected} examples"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*)\)", PAGES[0].read_text("utf-8"), re.MULTILINE)

    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_every_setting_and_check_is_documented():
    source = (ROOT / "conversation_kit" / "checks.py").read_text()
    numbered = re.findall(r"_(e|w|a)\w+\((\d+),", source) + re.findall(r"(w)are: \((\d+),", source)
    levels = {"e": "E", "w": "W", "a": "I"}
    names = {f"{levels[level]}{int(number):03}" for level, number in numbered}
    names |= {name.removeprefix(PREFIX) for name in checks.SETTINGS}

    assert set(re.findall(r"^\| `(\w+)`", text("settings.md"), re.MULTILINE)) == names


def test_every_error_code_is_documented():
    assert [code for code in endings.MESSAGES if f"`{code}`" not in text("protocol.md")] == []
