"""A new site, outside the checkout, with nothing but the README's lines."""

import re
import subprocess

import pytest
from playwright.async_api import expect

from tests.providers import Provider
from tests.support.browser import ChatPage, chromium, sign_in
from tests.support.example import clean_environment, serving
from tests.support.servers import ROOT, free_port

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

AGENT, SETTINGS, URLS = re.findall(
    r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL
)


def run(*command, **options):
    return subprocess.run(command, check=True, **options)


async def test_chat_restart_carry_on_and_delete(new_environment, tmp_path):
    options = {"cwd": tmp_path, "env": clean_environment(**new_environment)}
    run("pip", "install", "--quiet", ROOT, "pydantic-ai-slim[openai]", **options)
    run("django-admin", "startproject", "mysite", **options)
    site, port = tmp_path / "mysite", free_port()
    for name, lines in [("agents", AGENT), ("settings", SETTINGS), ("urls", URLS)]:
        with (site / "mysite" / f"{name}.py").open("a") as file:
            file.write(f"\n{lines}")

    with Provider("openai-responses") as provider:
        variables = {"OPENAI_API_KEY": "sk-test", "OPENAI_BASE_URL": provider.url}
        options = {"cwd": site, "env": options["env"] | variables}
        options["env"]["DJANGO_SUPERUSER_PASSWORD"] = "secret"
        manage = ["python", "manage.py"]
        run(*manage, "check", "--fail-level=WARNING", **options)
        run(*manage, "migrate", **options)
        run(*manage, "createsuperuser", "--noinput", "--username=me", "--email=", **options)
        server = [*manage, "runserver", "--noreload", str(port)], port, tmp_path / "log"

        async with chromium() as browser:
            chat = ChatPage(page := await browser.new_page(base_url=f"http://127.0.0.1:{port}"))
            with serving(*server, **options):
                await page.goto("/chat/")
                await sign_in(page, "me", "secret")
                await (await chat.connected()).ask("My order is A-1001")
            with serving(*server, **options):
                await chat.reload()
                await chat.ask("Where is it?")
                await expect(chat.answers).to_have_text(["Hello there"] * 2)
                assert "A-1001" in str(provider.requests[-1])

                await page.goto("/admin/conversation_kit/thread/")
                await page.get_by_role("link", name="My order is A-1001").click()
                await expect(page.locator(".ck-transcript")).to_contain_text("Where is it?")
                await page.locator(".deletelink").click()
                await page.get_by_role("button", name="Yes, I’m sure").click()
                await expect(page.locator(".paginator")).to_contain_text("0 threads")
