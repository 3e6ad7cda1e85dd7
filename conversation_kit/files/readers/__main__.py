"""Reads a file from standard input, and writes a line of JSON followed by the converted bytes."""

import json
import os
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import asdict

from .base import (
    MAX_CPU_SECONDS,
    MAX_MEMORY_BYTES,
    MAX_UNPACKED_BYTES,
    PDF,
    Converted,
    Unreadable,
    type_by_signature,
)

ZIP = b"PK\x03\x04"
#: Office's container before 2007, which also wraps newer files that have a password.
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


def read(data: bytes, codecs: list[str]) -> Converted:
    # Each library takes longer to import than most files take to read.
    media_type = type_by_signature(data)
    if media_type == PDF:
        from .pdfs import read_pdf

        return read_pdf(data)
    if media_type:
        from .images import read_image

        return read_image(data, media_type)
    if data.startswith(ZIP):
        from .office import read_office_file

        return read_office_file(data)
    if data.startswith(COMPOUND_FILE):
        raise Unreadable("locked" if "EncryptedPackage".encode("utf-16-le") in data else "outdated")
    from .texts import read_text

    return read_text(data, codecs)


def limit_this_process() -> None:
    if sys.platform == "win32":
        return
    import resource

    os.nice(5)  # Answers that are being written come first.
    limits = {
        resource.RLIMIT_DATA: MAX_MEMORY_BYTES,
        resource.RLIMIT_CPU: MAX_CPU_SECONDS,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        with suppress(ValueError):  # The host's own limit is lower.
            resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


def answer(data: bytes, codecs: list[str]) -> tuple[dict[str, object], bytes]:
    try:
        converted = read(data, codecs)
        if len(converted.data) > MAX_UNPACKED_BYTES:
            raise Unreadable("unpacked_size")
    except Unreadable as error:
        return {"cause": str(error)}, b""
    except (MemoryError, SystemError):  # C code that runs out of memory may not say so.
        return {"cause": "complexity"}, b""
    except ImportError:  # The site's fault, and not the file's.
        raise
    except Exception as error:  # Parsers raise every kind of error on a broken file.
        # Expat reports its own lack of memory as an error in the XML.
        return {"cause": "complexity" if str(error).startswith("out of memory") else "damaged"}, b""
    fields = asdict(converted)
    body = fields.pop("preview") + fields.pop("data")
    return {**fields, "preview_size": len(converted.preview)}, body


def main(codecs: list[str]) -> None:
    limit_this_process()
    with redirect_stdout(sys.stderr):
        header, body = answer(sys.stdin.buffer.read(), codecs)
    sys.stdout.buffer.writelines([json.dumps(header).encode(), b"\n", body])


if __name__ == "__main__":
    main(sys.argv[1:])
