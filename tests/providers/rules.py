"""What the providers' rules have in common."""

import base64
import hashlib
import io
from dataclasses import dataclass

from PIL import Image

from .steps import HttpError

IMAGE_TYPES = ["image/jpeg", "image/png", "image/gif", "image/webp"]
FILE_TOKENS = 1000


@dataclass
class Limits:
    """The published limits, which a test may lower. ``context`` is in tokens."""

    context: int
    request_bytes: int
    images: int
    image_bytes: int


@dataclass
class Usage:
    """What a reply reports. ``input`` includes the tokens read from and written to a cache."""

    input: int = 10
    output: int = 2
    cache_read: int = 0
    cache_written: int = 0


def require(condition, message, **details):
    if not condition:
        raise HttpError(400, message, **details)


def signature_of(text):
    """Needs no memory, so that one stand-in can check what another has signed."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from objects_in(member)


def count_tokens(value):
    """Four characters a token, and a flat price for a file."""
    if isinstance(value, str):
        is_file = value.startswith("data:") and ";base64," in value[:200]
        return FILE_TOKENS if is_file else len(value) // 4
    if isinstance(value, dict):
        return FILE_TOKENS if value.get("type") == "base64" else count_tokens([*value.values()])
    return sum(map(count_tokens, value)) if isinstance(value, list) else 0


def read_image(encoded):
    """Return the real media type and the longer side, or ``(None, 0)``."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded))) as image:
            return image.get_format_mimetype(), max(image.size)
    except OSError:
        return None, 0


def check_openai_images(urls, limits):
    require(
        len(urls) <= limits.images,
        f"Too many images in request: {len(urls)}, maximum allowed: {limits.images}.",
    )
    for encoded in (url.partition(",")[2] for url in urls if url.startswith("data:")):
        require(
            len(encoded) * 3 // 4 <= limits.image_bytes and read_image(encoded)[0] in IMAGE_TYPES,
            "You uploaded an unsupported image. Please make sure your image is below 20 MB in "
            "size and is of one the following formats: ['png', 'jpeg', 'gif', 'webp'].",
            code="invalid_image_format",
        )


def openai_error(error):
    kind, code, message = {
        401: ("invalid_request_error", "invalid_api_key", "Incorrect API key provided: sk-test"),
        413: ("invalid_request_error", None, "Request too large."),
        429: ("requests", "rate_limit_exceeded", "Rate limit reached for requests"),
        400: ("invalid_request_error", None, "Unsupported parameter: 'temperature'."),
    }.get(error.status, ("server_error", None, "The server had an error."))
    details = {"message": error.message or message, "code": error.code or code}
    return {"error": {"type": kind, "param": error.param, **details}}
