import re

import pytest
from playwright.async_api import expect

from conversation_kit.models import Attachment, Thread
from tests.support.browser import IN_SHARED_BROWSER
from tests.support.samples import HEIC
from tests.support.staffing import PNG
from tests.support.stored import eventually

pytestmark = IN_SHARED_BROWSER

WITH_FILE = """(element, kind) => {
  const data = new DataTransfer();
  data.items.add(new File(["Some notes"], `${kind}.txt`));
  const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  element.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
}"""


async def pick(chat, name, data):
    async with chat.page.expect_file_chooser() as chooser:
        await chat.button("Attach files").click()
    await (await chooser.value).set_files({"name": name, "mimeType": "image/png", "buffer": data})


@pytest.mark.parametrize("composing", ["isComposing: true", "keyCode: 229"])
async def test_enter_sends_unless_it_confirms_a_composition(chat, composing):
    await chat.field.fill("注文")

    event = f"new KeyboardEvent('keydown', {{key: 'Enter', cancelable: true, {composing}}})"
    await chat.field.evaluate(f"(field) => field.dispatchEvent({event})")
    await chat.field.press("Shift+Enter")

    await expect(chat.field).to_have_value("注文\n")
    await chat.field.press("Enter")
    await expect(chat.answers).to_have_text(["You said: 注文"])


async def test_files_are_picked_pasted_and_dropped(chat):
    await pick(chat, "<b>photo.png", PNG)
    await chat.field.evaluate(WITH_FILE, "paste")
    await chat.field.evaluate(WITH_FILE, "drop")
    chips = chat.page.locator(".upload")
    await expect(chips).to_have_text(["<b>photo.png", "paste.txt", "drop.txt"])
    await expect(chips.locator("progress")).to_have_count(0)
    await chat.button("Remove the file").last.click()
    await chat.reload()
    await expect(chips).to_have_count(2)

    await chat.ask("Look")

    await expect(chips).to_have_count(0)
    await chat.reload()
    await expect(chat.page.locator(".user img")).to_have_js_property("naturalWidth", 1)
    await expect(chat.page.locator(".user .file")).to_have_text("paste.txt")
    await eventually(lambda: Attachment.objects.filter(thread="t").count() == 2)
    assert "iVBOR" not in (await Thread.objects.aget()).conversation


@pytest.mark.parametrize("site_settings", [{"CONVERSATION_KIT_MAX_ATTACHMENT_BYTES": 1024}])
async def test_every_refused_file_is_explained(chat):
    await chat.attach(**{"program.png": b"MZ\0\0", "big.png": PNG + bytes(2000), "empty.txt": b""})

    await expect(chat.problem).to_contain_text("program.png: Attach an image")
    await expect(chat.problem).to_contain_text("big.png: The file is larger than 1.0")
    await expect(chat.problem).to_contain_text("empty.txt: The file is empty")
    await expect(chat.page.locator(".upload")).to_have_count(0)


async def test_a_chip_says_how_much_is_cut_as_files_come_and_go(chat):
    notes = chat.page.locator(".upload small")

    await chat.attach(**{"a.csv": b"row\n" * 20_000, "b.csv": b"row\n" * 50_000})
    await expect(notes).to_contain_text(["first 62%", "first 25%"])

    await chat.button("Remove the file").first.click()
    await expect(notes).to_have_text(["Only the first 50% of its text fits in this message."])


async def test_a_chip_shows_a_photo_or_names_what_was_guessed(chat):
    rows = "Imię,Miasto\nŁukasz,Łódź\nMałgorzata,Gdańsk\n"
    files = {"a.heic": HEIC, "b.csv": rows.encode("cp1250"), "c.csv": rows.encode()}

    async with chat.page.expect_request("**/attachments/*") as upload:
        await chat.attach(**files)

    assert (await upload.value).headers["content-type"] == "application/octet-stream"
    await expect(chat.element.get_by_role("progressbar")).to_have_count(0)
    notes = chat.page.locator(".upload small")
    await expect(notes).to_have_text(["", re.compile("guessed as Windows-1250"), ""])
    await expect(chat.page.locator(".upload img").first).not_to_have_js_property("naturalWidth", 0)
    await chat.ask("Look")
    await chat.reload()
    await expect(chat.page.locator(".user img")).not_to_have_js_property("naturalWidth", 0)
