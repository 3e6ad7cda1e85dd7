"""Images: upright, small, and with nothing but their pixels."""

from contextlib import suppress
from io import BytesIO
from math import ceil

import pi_heif
from PIL import Image, ImageCms, ImageOps

from .base import MAX_MEGAPIXELS, MIB, Converted, Notes, Unreadable

SIDE = 2000
PREVIEW_SIDE = 640
#: Past this, a PNG is a photo and not a drawing or a screenshot.
MAX_PNG_BYTES = 3 * MIB // 2
PHOTOS = {"image/jpeg", "image/heic", "image/avif"}
FORMATS = ["PNG", "JPEG", "GIF", "WEBP", "AVIF", "HEIF", "TIFF"]
#: Of one image, or pages of one scan.
MAX_PIECES = 12
#: So that a line of writing that one piece cuts is whole in the next.
OVERLAP = 100

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # The limit below is lower.


def read_image(data: bytes, original_type: str) -> Converted:
    pieces, notes = _pieces(Image.open(BytesIO(data), formats=FORMATS))
    lossless = [] if original_type in PHOTOS else [_png(piece) for piece in pieces]
    is_png = 0 < sum(map(len, lossless)) <= MAX_PNG_BYTES * min(len(pieces), 3)
    files = lossless if is_png else [_jpeg(piece) for piece in pieces]
    (preview := pieces[0]).thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    return Converted(
        original_type=original_type,
        media_type="image/png" if is_png else "image/jpeg",
        data=b"".join(files),
        length=len(files) if len(files) > 1 else 0,
        piece_sizes=[len(file) for file in files],
        preview=_png(preview) if is_png else _jpeg(preview),
        notes=notes,
    )


def _pieces(image: Image.Image) -> tuple[list[Image.Image], Notes]:
    frames = getattr(image, "n_frames", 1)
    if image.format == "TIFF" and frames > 1:  # A scan or a fax.
        pages = []
        for number in range(min(frames, MAX_PIECES)):
            image.seek(number)
            pages.append(_prepared(_checked(image).copy(), SIDE))
        return pages, {"first_pages": MAX_PIECES} if frames > MAX_PIECES else {}
    # A phone's JPEG has a second picture too, for its depth or its brightness.
    notes: Notes = {"first_frame": ""} if frames > 1 and image.format != "MPO" else {}
    short, long = sorted(_checked(image).size)
    if long <= max(2.5 * short, 1.5 * SIDE):
        return [_prepared(image, SIDE)], notes
    # Shrunk to one square, a screenshot of a whole page would be a strip that nobody can read.
    step, longest = SIDE - OVERLAP, MAX_PIECES * (SIDE - OVERLAP) + OVERLAP
    image = _prepared(image, min(long * SIDE // short, longest))
    width, height = image.size
    pieces = [
        image.crop((0, start, width, min(start + SIDE, height)))
        if height > width
        else image.crop((start, 0, min(start + SIDE, width), height))
        for start in range(0, step * ceil((max(image.size) - OVERLAP) / step), step)
    ]
    return pieces, notes | {"pieces": len(pieces)} | ({"shrunk": ""} if long > longest else {})


def _checked(image: Image.Image) -> Image.Image:
    # In whole megapixels, since a "50 MP" camera takes 8,192 by 6,144, which is 50.3.
    if image.width * image.height // 1_000_000 > MAX_MEGAPIXELS:
        raise Unreadable("pixels")
    return image


def _prepared(image: Image.Image, side: int) -> Image.Image:
    image = _scalable(image)
    image.thumbnail((side, side), Image.Resampling.LANCZOS, reducing_gap=1.5)
    image = _in_srgb(ImageOps.exif_transpose(image))
    image.info = {}
    return image


def _scalable(image: Image.Image) -> Image.Image:
    """Return the image in a mode that Pillow scales smoothly."""
    if image.mode.startswith("I"):  # Sixteen bits of grey, which ``convert`` would clip to white.
        return image.point(lambda value: value / 256).convert("L")
    if image.has_transparency_data and image.mode != "RGBA":
        return image.convert("RGBA")
    return image.convert({"1": "L", "P": "RGB"}[image.mode]) if image.mode in {"1", "P"} else image


def _in_srgb(image: Image.Image) -> Image.Image:
    """Apply the colour profile, because it is dropped with the other metadata."""
    mode = "RGBA" if image.mode == "RGBA" else "RGB"
    if profile := image.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError):  # Viewers ignore a broken one too.
            srgb = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode=mode) or image
            )
    return image.convert(mode)


def _png(image: Image.Image) -> bytes:
    image.save(buffer := BytesIO(), "PNG")
    return buffer.getvalue()


def _jpeg(image: Image.Image) -> bytes:
    opaque = Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if image.mode == "RGBA" else None)
    opaque.save(buffer := BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()
