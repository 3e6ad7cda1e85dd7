"""Text in the encodings that Excel and Windows write."""

import chardet

from .base import TEXT, Converted, Unreadable

#: By codec, with the name that people know it by. UTF-8 needs no mention.
ENCODINGS = {
    "ascii": "",
    "utf-8": "",
    "utf-8-sig": "",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16",
    "utf-16-be": "UTF-16",
    "utf-32": "UTF-32",
    "cp874": "Windows-874",
    "cp932": "Shift JIS",
    "cp949": "EUC-KR",
    "gb18030": "GB18030",
    "big5hkscs": "Big5",
    **{f"cp{page}": f"Windows-{page}" for page in range(1250, 1258)},
}

#: The Latin code pages differ in too few bytes to tell apart: one's "£38" is another's "Ł38".
#: So the language of the sender rules some of them out.
CENTRAL_EUROPEAN = {"bs", "cs", "hr", "hu", "pl", "ro", "sk", "sl", "sq"}
TURKIC = {"az", "tr"}

#: A log with colours is text, but chardet takes its control characters for a sign of binary data.
CONTROLS = bytes([*range(1, 9), *range(14, 32)])
AS_SPACES = bytes.maketrans(CONTROLS, b" " * len(CONTROLS))


def read_text(data: bytes, language: str) -> Converted:
    codec = chardet.detect(
        data if b"\0" in data else data.translate(AS_SPACES),
        max_bytes=len(data),
        include_encodings=ENCODINGS.keys() - _unlikely(language.partition("-")[0]),
        compat_names=False,
    )["encoding"]
    if codec is None or "\0" in (text := data.decode(codec, "replace")):
        raise Unreadable("unsupported")
    return Converted.from_text(text, TEXT, ENCODINGS[codec])


def _unlikely(language: str) -> set[str]:
    if language in CENTRAL_EUROPEAN:
        return set()
    return {"cp1250", "cp1252"} if language in TURKIC else {"cp1250"}
