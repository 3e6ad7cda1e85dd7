"""The tutorial, followed to the letter in a new environment."""

import re
import shlex
import subprocess

import pytest
from playwright.async_api import expect

from tests.providers import Call, Provider
from tests.support.browser import ChatPage, chromium, sign_in
from tests.support.example import clean_environment, serving
from tests.support.servers import ROOT, free_port

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
ANSWERS = {"createsuperuser": " --noinput --username=me --email="}


def follow(site, environment):
    """Do each step. Where one starts a server, yield its command."""
    for language, text in BLOCKS:
        if language != "sh":
            path = site / re.search(r"\S+/\S+", text)[0]
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(f"\n{text}")
            continue
        for line in text.replace("path/to/this/clone", str(ROOT)).splitlines():
            words = shlex.split(line + ANSWERS.get(line.split()[-1], ""))
            if words[0] == "export":
                environment.update([words[1].split("=")])
            elif words[0] == "daphne" or "runserver" in words:
                yield words
            else:
                subprocess.run(words, cwd=site, env=environment, check=True)


async def test_from_an_empty_folder_to_production(new_environment, tmp_path):
    (site := tmp_path / "site").mkdir()
    port, log = free_port(), tmp_path / "log"
    with Provider("openai-responses") as provider:
        environment = clean_environment(
            **new_environment,
            OPENAI_BASE_URL=provider.url,
            DJANGO_SUPERUSER_PASSWORD="secret",
            SECRET_KEY="for this test",
            SITE_HOST="localhost",  # Where a browser takes secure cookies without HTTPS.
        )
        steps, options = follow(site, environment), {"cwd": site, "env": environment}
        provider.script([Call("list_loans", {})], ["One book."])
        provider.script([Call("renew", {"title": "Emma"})], ["Renewed."])
        provider.script([Call("reserve", {"title": "Persuasion"})], ["Reserved."])

        async with chromium() as browser:
            chat = ChatPage(page := await browser.new_page(base_url=f"http://localhost:{port}"))
            with serving([*next(steps), "--noreload", str(port)], port, log, **options):
                await page.goto("/admin/library/loan/add/")
                await sign_in(page, "me", "secret")
                await page.locator("[name=reader]").select_option(label="me")
                await page.locator("[name=title]").fill("Emma")
                await page.locator("[name=due]").fill("2030-01-01")
                await page.get_by_role("button", name="Save", exact=True).click()
                await page.goto("/chat/")
                await (await chat.connected()).ask("What have I borrowed?")
                await expect(page.get_by_text("Emma is due on Jan. 1, 2030.")).to_be_visible()
                await chat.button("Renew").click()
                await expect(chat.button("Approve")).to_be_visible()

            daphne, *arguments = next(steps)
            with serving([daphne, "-p", str(port), *arguments], port, log, **options):
                await page.goto(page.url)
                await sign_in(page, "me", "secret")
                await chat.button("Approve").click()
                await expect(chat.answers).to_have_text(["One book.", "Renewed."])
                await chat.ask("Reserve Persuasion")
                await page.get_by_label("Pick up").fill("2030-01-06")
                await chat.button("Submit").click()
                await expect(page.get_by_text("We are closed on Sundays.")).to_be_visible()
                await page.get_by_label("Pick up").fill("2030-01-07")
                await chat.button("Submit").click()
                await expect(chat.answers.last).to_have_text("Reserved.")

    assert "now due on 2030-01-22" in str(provider.requests[-1])
    assert "Pick up: Jan. 7, 2030" in str(provider.requests[-1])
    assert next(steps, None) is None
