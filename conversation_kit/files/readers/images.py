"""Images: upright, small, and with nothing but their pixels."""

from contextlib import suppress
from io import BytesIO

import pi_heif
from PIL import Image, ImageCms, ImageOps

from .base import MAX_MEGAPIXELS, MIB, Converted, Unreadable

SIDE = 2000
PREVIEW_SIDE = 640
#: Past this, a PNG is a photo and not a drawing or a screenshot.
MAX_PNG_BYTES = 3 * MIB // 2
PHOTOS = {"image/jpeg", "image/heic"}

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # The limit below is lower.


def read_image(data: bytes, original_type: str) -> Converted:
    image: Image.Image = Image.open(BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP", "HEIF"])
    # In whole megapixels, since a "50 MP" camera takes 8,192 by 6,144, which is 50.3.
    if image.width * image.height // 1_000_000 > MAX_MEGAPIXELS:
        raise Unreadable("pixels")
    image = _scalable(image)
    image.thumbnail((SIDE, SIDE), Image.Resampling.LANCZOS, reducing_gap=1.5)
    image = _in_srgb(ImageOps.exif_transpose(image))
    image.info = {}
    lossless = b"" if original_type in PHOTOS else _png(image)
    is_png = 0 < len(lossless) <= MAX_PNG_BYTES
    converted = lossless if is_png else _jpeg(image)
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    return Converted(
        original_type=original_type,
        media_type="image/png" if is_png else "image/jpeg",
        data=converted,
        preview=_png(image) if is_png else _jpeg(image),
    )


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
