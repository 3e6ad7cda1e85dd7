"""A saved e-mail, as a mail program shows it."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes, policy
from email.message import MIMEPart
from typing import cast

from .base import MAIL, Document
from .html import html_text
from .texts import read_text

SHOWN = ["From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject"]
BODIES = {"text/plain", "text/html"}


def read_mail(data: bytes) -> Document:
    message = message_from_bytes(data.removeprefix(codecs.BOM_UTF8), policy=policy.default)
    mail = Document(original_type=MAIL, text="")
    texts = ["\n".join(f"{name}: {message[name]}" for name in SHOWN if name in message)]
    for part in _parts(message):
        name = part.get_filename() or ""
        if part.get_content_type() in BODIES and not (name or part.is_attachment()):
            text = _decoded(part, mail)
            texts.append(html_text(text) if part.get_content_subtype() == "html" else text.strip())
        elif part.get_content_maintype() == "image" and not part.is_attachment():
            mail.notes["pictures"] = ""
        else:
            mail.enclosed.append((name or part.get_content_type(), _bytes(part)))
    texts.append((message.epilogue or "").strip())  # In a mailbox file, the other messages.
    mail.text = "\n\n".join(filter(None, texts))
    if "[Image" in mail.text:
        mail.notes["pictures"] = ""
    return mail


def _parts(part: MIMEPart) -> Iterator[MIMEPart]:
    if not (part.get_content_maintype() == "multipart" and part.is_multipart()):
        yield part
        return
    inner = list(part.iter_parts())
    if part.get_content_subtype() == "alternative":
        # The last is the one that people see. The first may only say so.
        bodies = [
            each for each in inner if each.is_multipart() or each.get_content_type() in BODIES
        ]
        inner = [each for each in inner if each not in bodies[:-1]]
    for each in inner:
        yield from _parts(each)


def _bytes(part: MIMEPart) -> bytes:
    if part.is_multipart():  # A forwarded message, or a report of delivery.
        return b"".join(map(bytes, cast(list[MIMEPart], part.get_payload())))
    return cast(bytes, part.get_payload(decode=True))


def _decoded(part: MIMEPart, mail: Document) -> str:
    # Some programs name no charset, or a wrong one. Latin-1 would take a euro sign for no letter.
    charset = part.get_content_charset("utf-8")
    with suppress(LookupError, UnicodeDecodeError):
        return _bytes(part).decode("cp1252" if charset == "iso-8859-1" else charset)
    guessed = read_text(_bytes(part))
    mail.notes |= guessed.notes
    return guessed.data.decode()
