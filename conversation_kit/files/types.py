"""Which types of file are taken, and what converts each."""

import inspect
import logging
import mimetypes
import re
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import replace
from pathlib import PurePath

from asgiref.sync import async_to_sync
from django.utils.module_loading import import_string
from django.utils.translation import gettext
from pydantic_ai.messages import BinaryContent

from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, unavailable

from .converting import run_reader
from .readers.base import MAIL, OFFICE_TYPES, PDF, TEXT, Converted

logger = logging.getLogger("conversation_kit")

UNKNOWN = "application/octet-stream"
BUILT_IN = {
    "image/png": [".png"],
    "image/jpeg": [".jpg", ".jpeg"],
    "image/gif": [".gif"],
    "image/webp": [".webp"],
    "image/heic": [".heic", ".heif"],
    "image/tiff": [".tif", ".tiff"],
    "image/avif": [".avif"],
    PDF: [".pdf"],
    MAIL: [".eml"],
    TEXT: [".txt"],
    **{media_type: [f".{extension}"] for extension, media_type in OFFICE_TYPES.items()},
}


def convert(data: bytes, name: str, encoding: str = "") -> Converted:
    """Return what the model gets of a file, or raise ``Refused`` with the cause. Blocks.

    The encoding of a text is guessed, unless it is given.
    """
    if not data:
        raise Refused("invalid", gettext("The file is empty."))
    if path := conf.ATTACHMENT_TYPES.get(_extension(name)):
        return _by_the_site(path, data, name)
    return run_reader(data, encoding=encoding)


def check_allowed(name: str, media_type: str = "") -> None:
    """Refuse a file whose name, or whose type under any name, the site forbids."""
    for extension in [_extension(name), *BUILT_IN.get(media_type, [])]:
        if conf.ATTACHMENT_TYPES.get(extension, "") is None:
            message = gettext("Files of the type %(extension)s cannot be attached here.")
            raise Refused("unsupported_type", message % {"extension": extension})


def extension_for(media_type: str) -> str:
    if media_type in BUILT_IN:
        return BUILT_IN[media_type][0]
    return mimetypes.guess_extension(media_type) or ""


def setting_problems() -> Iterator[str]:
    setting: object = conf.ATTACHMENT_TYPES
    if not isinstance(setting, Mapping):
        yield "CONVERSATION_KIT_ATTACHMENT_TYPES is not a dictionary."
        return
    for key, path in setting.items():
        entry = f"CONVERSATION_KIT_ATTACHMENT_TYPES[{key!r}]"
        if not re.fullmatch(r"\.[^.A-Z\s/]+", str(key)):
            yield f"The key of {entry} is not one extension in lower case, with its dot."
        try:
            if path is not None and not callable(import_string(str(path))):
                yield f"{entry} is not a function."
        except ImportError as error:
            yield f"{entry} cannot be imported: {error}."


def _extension(name: str) -> str:
    return PurePath(name).suffix.lower()


def _by_the_site(path: str, data: bytes, name: str) -> Converted:
    try:
        result = import_string(path)(data)
        if inspect.isawaitable(result):
            result = async_to_sync(_awaited)(result)
        if not isinstance(result, str | BinaryContent):
            raise TypeError("It has to return a str or a BinaryContent.")
    except Refused:
        raise
    except Exception as error:
        logger.exception("The converter %s failed", path)
        raise unavailable() from error
    if isinstance(result, str):
        converted = Converted.from_text(result, UNKNOWN)
    elif result.media_type in BUILT_IN:
        converted = run_reader(result.data)
    else:
        converted = Converted(original_type=UNKNOWN, media_type=result.media_type, data=result.data)
    named_type = mimetypes.guess_type(f"file{_extension(name)}")[0] or UNKNOWN
    # Pages show whatever is called an image by its preview.
    is_image = named_type.startswith("image/")
    return replace(
        converted, original_type=UNKNOWN if is_image and not converted.preview else named_type
    )


async def _awaited(result: Awaitable[object]) -> object:
    return await result
