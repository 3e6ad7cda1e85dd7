"""Reads a file from standard input, and writes a line of JSON followed by the converted bytes."""

import json
import os
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import errors

from .base import MAX_CPU_SECONDS, MAX_MEMORY_BYTES, MAX_UNPACKED_BYTES, Unreadable
from .dispatch import read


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


def answer(data: bytes, options: dict[str, Any]) -> tuple[dict[str, object], bytes]:
    try:
        converted = read(data, **options)
        if len(converted.data) > MAX_UNPACKED_BYTES:
            raise Unreadable("unpacked_size")
    except Unreadable as error:
        return {"cause": str(error)}, b""
    except (MemoryError, SystemError):  # C code that runs out of memory may not say so.
        return {"cause": "complexity"}, b""
    except (ImportError, KeyboardInterrupt):  # Not the file's fault.
        raise
    except ParseError as error:
        is_full = error.code == errors.codes[errors.XML_ERROR_NO_MEMORY]
        return {"cause": "complexity" if is_full else "damaged"}, b""
    except BaseException:  # Parsers raise every kind of error on a broken file, and Rust's panic.
        return {"cause": "damaged"}, b""
    fields = asdict(converted)
    body = fields.pop("preview") + fields.pop("data")
    return {**fields, "preview_size": len(converted.preview)}, body


def main(options: dict[str, Any]) -> None:
    limit_this_process()
    with redirect_stdout(sys.stderr):
        header, body = answer(sys.stdin.buffer.read(), options)
    sys.stdout.buffer.writelines([json.dumps(header).encode(), b"\n", body])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
