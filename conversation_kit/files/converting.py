"""Converting a file in a process of its own.

A parser that a file drives to the limit of memory or time then ends alone, the work never holds
the server's interpreter lock, and the server imports none of the libraries.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading

from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext

from conversation_kit.exceptions import Refused, unavailable

from . import readers
from .readers import base
from .readers.base import Converted

logger = logging.getLogger("conversation_kit")

#: By the clock. The reader limits its own CPU time, so only an overloaded machine gets this far.
TIMEOUT_SECONDS = 2 * base.MAX_CPU_SECONDS

_processes = threading.BoundedSemaphore(3)


def run_reader(data: bytes, *, encoding: str = "", as_text: bool = False) -> Converted:
    """Convert one of the built-in types, or raise ``Refused``. Blocks."""
    options = json.dumps({"encoding": encoding, "as_text": as_text})
    command = [sys.executable, "-P", "-m", readers.__name__, options]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        with _processes:
            done = subprocess.run(  # noqa: S603
                command, input=data, capture_output=True, env=environment, timeout=TIMEOUT_SECONDS
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        logger.exception("A file could not be converted")
        raise unavailable() from error
    if done.returncode:
        if -done.returncode in _signals_of_a_limit():
            raise refusal("complexity")
        reason = done.stderr[-2000:].decode(errors="replace")
        logger.error("The file reader ended with status %d: %s", done.returncode, reason)
        raise unavailable()
    line, _, body = done.stdout.partition(b"\n")
    fields = json.loads(line)
    if "cause" in fields:
        raise refusal(fields["cause"])
    split = fields.pop("preview_size")
    return Converted(**fields, preview=body[:split], data=body[split:])


def pdf_text(data: bytes) -> Converted:
    """Return a PDF's text, or a note that it has none. Raises ``Refused`` only for now. Blocks."""
    try:
        return run_reader(data, as_text=True)
    except Refused as refused:
        if refused.code == "unavailable":
            raise
    return Converted.from_text("", base.PDF, {"unreadable_text": ""})


def _signals_of_a_limit() -> set[int]:
    # Out of CPU time, or native code out of memory. Any other signal came from outside.
    names = {"SIGXCPU", "SIGABRT", "SIGSEGV"}
    return {number for number in signal.Signals if number.name in names}


def refusal(cause: str) -> Refused:
    match cause:
        case "pixels":
            message = gettext("The image has more than %(limit)s megapixels.")
            return Refused("too_large", message % {"limit": base.MAX_MEGAPIXELS})
        case "unpacked_size":
            message = gettext("The file unpacks to more than %(limit)s.")
            return Refused(
                "too_large", message % {"limit": filesizeformat(base.MAX_UNPACKED_BYTES)}
            )
        case "document_size":
            message = gettext("The document has more than %(limit)s of text and formatting.")
            return Refused(
                "too_large", message % {"limit": filesizeformat(base.MAX_DOCUMENT_BYTES)}
            )
        case "cells":
            message = gettext("The workbook spans more than %(limit)s cells, full or empty.")
            return Refused("too_large", message % {"limit": f"{base.MAX_CELLS:,}"})
        case "complexity":
            message = gettext(
                "The file takes too much memory or time to read. Attach a part of it."
            )
            return Refused("too_large", message)
        case "locked":
            message = gettext("The file is locked with a password. Attach a copy without one.")
            return Refused("invalid", message)
        case "damaged":
            return Refused("invalid", gettext("The file is damaged, and cannot be read."))
    message = gettext(
        "Attach an image, a PDF, text, an e-mail, or an Office or OpenDocument file."
        " This file is none of those, or is damaged."
    )
    return Refused("unsupported_type", message)
