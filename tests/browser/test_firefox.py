"""The main flows in Firefox. Playwright drives only a build of its own, so this is Selenium."""

import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.agents import call, hold, say, script
from tests.support.samples import HEIC

pytestmark = pytest.mark.browser

FIND = """const root = document.querySelector("conversation-chat")?.shadowRoot;
return [...(root?.querySelectorAll(arguments[0]) ?? [])]"""
ANSWERS = ".messages .assistant .text"


class Firefox:
    """A window with the chat in it."""

    def __init__(self, driver, site):
        self.driver, self.site = driver, site
        self.wait = WebDriverWait(driver, 20, 0.1, [StaleElementReferenceException])

    def visit(self, path):
        self.driver.get(self.site.url + path)

    def all(self, selector):
        return self.driver.execute_script(FIND, selector)

    def find(self, selector):
        def shown(_):
            return [element for element in self.all(selector) if element.is_displayed()]

        return self.wait.until(shown, f"Nothing matches {selector}")[-1]

    def expect(self, selector, *texts):
        def matches(_):
            return tuple(element.text for element in self.all(selector)) == texts

        self.wait.until(matches, f"{selector} never read {texts}")

    def send(self, prompt):
        self.find(".composer textarea").send_keys(prompt, Keys.ENTER)


@pytest.fixture
def firefox(site):
    if not (geckodriver := shutil.which("geckodriver")):
        pytest.fail("This test needs Firefox, and geckodriver on the PATH.")
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    options.binary_location = shutil.which("firefox-esr") or ""
    with webdriver.Firefox(options, webdriver.FirefoxService(geckodriver)) as driver:
        yield Firefox(driver, site)


def test_the_main_flows(firefox, user, stranger, gate, tmp_path):
    firefox.visit("/sign-in/?next=/host/corner/")
    firefox.find(".launcher").click()
    firefox.send(script(say("**So** far"), hold(gate), call("refund", label="r"), say("Made.")))
    firefox.expect(f"{ANSWERS} strong", "So")

    firefox.driver.refresh()
    firefox.expect(ANSWERS, "So far")
    (photo := tmp_path / "photo.heic").write_bytes(HEIC)
    firefox.all("[type=file]")[0].send_keys(str(photo))
    firefox.find(".upload img")
    firefox.send("Look")
    firefox.find(".queue [data-action=withdraw]")
    gate.touch()
    firefox.find(".conversation:not([data-busy]) [data-action=approve]").click()
    firefox.expect(ANSWERS, "So far", "Made.", "You said: Look")
    firefox.wait.until(lambda _: firefox.find(".messages img").get_property("naturalWidth"))

    firefox.send(script(say("Never ends"), hold(tmp_path / "never")))
    firefox.expect(ANSWERS, "So far", "Made.", "You said: Look", "Never ends")
    firefox.find(".stop:not([aria-disabled])").click()
    firefox.expect(".ending span", "This answer was stopped.")
    firefox.find(".composer textarea").send_keys("A draft")
    firefox.visit("/chat/")
    firefox.find(".ending")
    assert firefox.find(".composer textarea").get_property("value") == "A draft"

    firefox.visit("/sign-in/?as=stranger&next=/host/plain/")
    for _ in range(2):
        firefox.driver.back()
    firefox.find("[data-empty]")
    firefox.wait.until(lambda _: firefox.all(".connection[data-state=open]"))
    assert firefox.find(".composer textarea").get_property("value") == ""
    assert "A draft" not in firefox.driver.execute_script("return JSON.stringify(sessionStorage)")
