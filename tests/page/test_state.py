"""The page's state, driven by random frames, lost connections and actions."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.node
def test_a_tab_shows_what_a_reload_would():
    script = Path(__file__).with_name("random-tabs.js")

    done = subprocess.run(["node", script, "300"], capture_output=True, text=True, check=False)

    assert (done.stderr, done.stdout) == ("", "300 seeds\n")
