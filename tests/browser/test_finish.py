"""The page on other sites, screens and senses."""

import pytest
from django.core.management import call_command
from playwright.async_api import expect

from tests.browser.test_answers import DOCUMENT
from tests.settings import MIDDLEWARE, TEMPLATES
from tests.support.agents import call, fail, say, script, think
from tests.support.browser import IN_SHARED_BROWSER, PHONE, ChatPage
from tests.support.servers import ROOT
from tests.support.staffing import PNG

pytestmark = IN_SHARED_BROWSER

AXE = ROOT / "node_modules" / "axe-core" / "axe.min.js"
EVERYTHING = script(think("Hmm."), call("whoami"), say(DOCUMENT), call("refund", label="r"))

OWN_CHAT = """{% extends "conversation_kit/chat.html" %}
{% block welcome %}Ask the shop{% endblock %}
{% block tools %}<template data-name="tool" data-tool="refund">
  <div class="own">Refund of <b data-field="arguments.amount"></b>: <i data-field="state"></i></div>
</template>{% endblock %}"""


async def violations(page):
    await page.evaluate(AXE.read_text("utf-8"))
    found = (await page.evaluate("axe.run()"))["violations"]
    return [(rule["id"], [node["html"] for node in rule["nodes"]]) for rule in found]


@pytest.mark.node
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
async def test_no_axe_violations_and_nothing_overflows(browser_for, user, scheme, device):
    chat = ChatPage(await (await browser_for(user, color_scheme=scheme, **device)).new_page())
    await chat.page.goto("/chat/")
    await chat.connected()
    assert await violations(chat.page) == []

    await chat.ask(EVERYTHING)
    assert await violations(chat.page) == []
    assert await chat.page.locator(".scroller").evaluate("(e) => e.scrollWidth <= e.clientWidth")

    if device:
        await chat.button("Your chats").click()
    await chat.page.locator(".thread summary").click()
    await chat.button("Rename").click()
    assert await violations(chat.page) == []


@pytest.mark.node
async def test_the_corner_widget_by_keyboard_alone(browser_for, user):
    chat = ChatPage(await (await browser_for(user)).new_page())
    keys, fetched = chat.page.keyboard, []
    chat.page.on("request", lambda request: fetched.append(request.url))
    await chat.page.goto("/host/corner/")
    await expect(chat.button("Chat")).to_be_visible()
    assert [url for url in fetched if "/chat/" in url] == []

    await keys.press("Tab")  # The host's link.
    await keys.press("Tab")
    await keys.press("Enter")
    await chat.connected()
    await keys.type("Hello\n")

    await expect(chat.page.locator(".announcer")).to_have_text("You said: Hello")
    assert await violations(chat.page) == []
    await keys.press("Escape")
    await expect(chat.button("Chat")).to_be_focused()
    await expect(chat.field).to_be_hidden()
    await expect(chat.page).to_have_url("/host/corner/")


@pytest.mark.parametrize("site_settings", [{"LANGUAGE_CODE": "he"}])
async def test_right_to_left(chat):
    await chat.page.locator("textarea").first.fill(script(say("שלום עולם\n\nHello")))
    await chat.page.keyboard.press("Enter")

    await expect(chat.answers.locator("p").first).to_have_css("direction", "rtl")
    await expect(chat.answers.locator("p").last).to_have_css("direction", "ltr")
    assert (await chat.page.locator(".sidebar").bounding_box())["x"] > 600


@pytest.mark.parametrize(
    "site_settings", [{"MIDDLEWARE": [*MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]}]
)
async def test_the_page_and_its_socket_speak_the_browsers_language(browser_for, user):
    page = await (await browser_for(user, locale="ar")).new_page()
    await page.goto("/host/inline/")  # It says that it is in English, and has no direction.
    chat = await ChatPage(page).connected()
    await expect(chat.element.locator(".panel")).to_have_css("direction", "rtl")

    await page.get_by_role("textbox", name="الرسالة").fill(script(fail()))
    await chat.button("إرسال").click()

    await expect(chat.element.get_by_text("حدث خطأ أثناء الإجابة").first).to_be_visible()


async def test_css_variables_theme_it(chat):
    await chat.page.add_style_tag(content="conversation-chat { --ck-accent: rgb(1, 2, 3) }")

    await expect(chat.button("Send")).to_have_css("background-color", "rgb(1, 2, 3)")


class TestWithItsOwnTemplate:
    @pytest.fixture
    def site_settings(self, tmp_path):
        (tmp_path / "conversation_kit").mkdir()
        (tmp_path / "conversation_kit" / "chat.html").write_text(OWN_CHAT)
        return {"TEMPLATES": [TEMPLATES[0] | {"DIRS": [str(tmp_path)]}]}

    async def test_a_tool_has_its_own_card(self, chat):
        await expect(chat.page.get_by_text("Ask the shop")).to_be_visible()

        await chat.ask(script(call("refund", label="r", amount=7)))
        await chat.button("Approve").click()

        await expect(chat.page.locator(".own")).to_have_text("Refund of 7: DoneApproved by you")


class TestInProduction:
    """With hashed static files and a strict policy, behind a proxy that has a URL prefix."""

    @pytest.fixture
    def site_settings(self, settings, tmp_path):
        manifest = {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}
        settings.STATIC_ROOT = str(tmp_path / "static")
        settings.STORAGES = settings.STORAGES | {"staticfiles": manifest}
        call_command("collectstatic", interactive=False, verbosity=0)
        return {
            "command": "-m daphne -b 127.0.0.1 -p {port} --root-path /shop"
            " conversation_kit.asgi:application",
            "DEBUG": False,
            "FORCE_SCRIPT_NAME": "/shop",
            "MIDDLEWARE": [*MIDDLEWARE, "tests.browser.site.strict_policy"],
            "STATIC_ROOT": settings.STATIC_ROOT,
            "STATIC_URL": "/shop/assets/",
            "STORAGES": settings.STORAGES,
        }

    async def test_everything_works_and_stays_on_the_site(self, browser_for, user, site):
        chat = ChatPage(await (await browser_for(user)).new_page())
        urls, complaints = [], []
        chat.page.on("request", lambda request: urls.append(request.url))
        chat.page.on("websocket", lambda socket: urls.append(socket.url.replace("ws", "http", 1)))
        chat.page.on("console", lambda message: complaints.append(message.text))
        await chat.page.goto("/shop/chat/")
        await chat.connected()

        file = {"name": "a.png", "mimeType": "image/png", "buffer": PNG}
        await chat.page.locator("[type=file]").set_input_files(file)
        await expect(chat.page.locator(".upload img")).to_be_visible()
        await chat.ask(EVERYTHING)

        await expect(chat.page.locator(".user img")).to_have_js_property("naturalWidth", 1)
        await expect(chat.answers.locator("table")).to_be_visible()
        assert complaints == []
        assert [url for url in urls if not url.startswith(f"{site.url}/shop/")] == []
