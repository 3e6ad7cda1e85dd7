"""The encodings that Excel and Windows write, and which of them a file may be in."""

import re

#: By codec, with the name that people know it by. UTF-8 needs no mention.
NAMES = {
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

CENTRAL_EUROPEAN = {"bs", "cs", "hr", "hu", "pl", "ro", "sk", "sl", "sq", "sr"}
BALTIC = {"et", "lt", "lv"}
TURKIC = {"az", "tr"}


def for_language(language: str) -> list[str]:
    """The Latin code pages are too much alike to tell apart: one's "£38" is another's "Ł38"."""
    language = re.split("[-,;]", language.lower())[0]  # It may be a whole Accept-Language.
    unlikely = {
        "cp1250": language not in CENTRAL_EUROPEAN,
        "cp1252": language in TURKIC,
        "cp1257": language not in BALTIC,
    }
    return [codec for codec in NAMES if not unlikely.get(codec)]


def named(name: str) -> list[str]:
    return [codec for codec in NAMES if NAMES[codec] == name] if name else []
