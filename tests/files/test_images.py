"""Photos reach the model upright, small and without metadata."""

from io import BytesIO
from random import Random

import pytest
from PIL import Image

from conversation_kit import chat
from conversation_kit.files.readers.dispatch import read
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
        ("CMYK", (0, 255, 255, 0), "TIFF", RED),
        ("RGB", RED, "AVIF", RED),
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


@pytest.mark.parametrize("wide", [False, True], ids=["tall", "wide"])
def test_a_screenshot_of_a_whole_page_goes_in_pieces_at_its_own_size(customer, wide):
    page = Image.linear_gradient("L").resize((300, 6000)).convert("RGB")
    turned = lambda image: image.transpose(Image.Transpose.TRANSPOSE) if wide else image  # noqa: E731

    upload = customer.upload(saved(turned(page), "PNG"))
    _, _, note, *pieces = customer.ask("Look", upload)

    assert note == "[It is sent in 4 pieces, which overlap a little.]" == f"[{upload['notes'][0]}]"
    assert [turned(Image.open(BytesIO(piece.data))).tobytes() for piece in pieces] == [
        page.crop((0, top, 300, min(top + 2000, 6000))).tobytes() for top in [0, 1900, 3800, 5700]
    ]


def test_what_an_image_loses_is_named():
    frames = [Image.new("L", (30, 20), shade) for shade in range(0, 140, 10)]
    fax, animation = (
        read(saved(frames[0], kind, save_all=True, append_images=frames[1:]))
        for kind in ["TIFF", "GIF"]
    )
    endless = read(saved(Image.new("L", (100, 50_000)), "PNG"))

    last = Image.open(BytesIO(fax.data[-fax.piece_sizes[-1] :]))
    assert (last.getpixel((0, 0)), fax.notes) == ((110, 110, 110), {"first_pages": 12})
    assert animation.notes == {"first_frame": ""}
    assert endless.notes == {"pieces": 12, "shrunk": ""}
