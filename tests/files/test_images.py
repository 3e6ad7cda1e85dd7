"""Photos reach the model upright, small and without metadata."""

from io import BytesIO
from random import Random

import pytest
from PIL import Image

from conversation_kit import chat
from conversation_kit.files.types import convert
from tests.support.samples import HEIC, inline, photo, saved
from tests.support.stored import words_of

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def assert_upright_and_bare(data, size):
    picture = Image.open(BytesIO(data))
    assert picture.size == size
    assert picture.getpixel((size[0] - 5, 5)) == pytest.approx(RED, abs=10)
    assert picture.getpixel((5, size[1] - 5)) == pytest.approx(BLUE, abs=10)
    assert not picture.getexif()
    assert b"Secret" not in data


@pytest.mark.parametrize(
    ("make", "media_type"),
    [(lambda: photo() + bytes(12_000_000), "image/jpeg"), (lambda: HEIC, "image/heic")],
    ids=["a JPEG of 12 MB", "HEIC"],
)
def test_a_phones_photo(customer, make, media_type):
    upload = customer.upload(original := make(), "IMG_0042")

    *_, sent = customer.ask("Look", upload)

    assert (upload["mediaType"], sent.media_type) == (media_type, "image/jpeg")
    assert_upright_and_bare(sent.data, (1500, 2000))
    assert_upright_and_bare(customer.client.get(upload["preview"]).content, (480, 640))
    assert customer.client.get(upload["url"]).content == original


def test_an_inline_photo_gets_the_same(customer):
    customer.send(
        runId="r", messages=[{"id": "u", "role": "user", "content": [inline(HEIC, "image/heic")]}]
    )

    assert_upright_and_bare(customer.sent()[-1].data, (1500, 2000))
    preview = customer.client.get("/chat/threads/t/messages/u/files/0/?preview=1")
    assert_upright_and_bare(preview.content, (480, 640))
    assert words_of(chat.get_messages("t"))[0][-1].data == HEIC


def test_a_photo_of_fifty_megapixels():
    assert_upright_and_bare(convert(photo((8192, 6144)), "a.jpg").data, (1500, 2000))


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("CMYK", (0, 255, 255, 0), "JPEG", RED),
        ("I;16", 32768, "PNG", (128, 128, 128)),
        ("P", RED, "GIF", RED),
        ("1", 1, "PNG", WHITE),
        ("RGBA", (255, 0, 0, 128), "WEBP", (255, 0, 0, 128)),
    ],
)
def test_every_kind_of_pixel_keeps_its_colour(mode, colour, kind, expected):
    converted = convert(saved(Image.new(mode, (30, 20), colour), kind), "a")

    assert Image.open(BytesIO(converted.data)).getpixel((5, 5)) == pytest.approx(expected, abs=4)


def test_a_screenshot_stays_exact_and_a_photo_saved_as_png_shrinks():
    noise = Image.frombytes("RGB", (1000, 1000), Random(1).randbytes(3_000_000))
    screenshot = noise.crop((0, 0, 200, 100))

    exact, shrunk = (convert(saved(picture, "PNG"), "a.png") for picture in [screenshot, noise])

    assert Image.open(BytesIO(exact.data)).tobytes() == screenshot.tobytes()
    assert (exact.media_type, shrunk.media_type) == ("image/png", "image/jpeg")
    assert len(shrunk.data) < 1_000_000
