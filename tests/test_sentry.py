"""The manual's set-up for Sentry, in a process of its own, since the SDK patches libraries."""

import re
import subprocess
import sys

from tests.support.servers import ROOT, Server

MANUAL = (ROOT / "docs" / "monitoring.md").read_text(encoding="utf-8")
SET_UP = re.search(r"```py\n(import sentry_sdk.*?)```", MANUAL, re.DOTALL)[1]


def test_sentry_gets_a_models_error_without_the_chats_words(user):
    agents = {"default": "tests.support.agents.under_test"}
    environment = Server(log=None, CONVERSATION_KIT_AGENTS=agents).environment
    command = [sys.executable, "-m", "tests.support.reporting"]

    sent = subprocess.check_output(command, input=SET_UP, cwd=ROOT, env=environment, text=True)

    as_in_the_manual, by_default = sent.split("With the defaults:\n")
    assert "status_code: 400" in as_in_the_manual and "private-words" not in as_in_the_manual
    assert "private-words" in by_default
