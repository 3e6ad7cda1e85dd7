"""A file that cannot be read is refused with its cause, within a cap on memory and time."""

import re
import struct
import subprocess
import sys
import zlib
from io import BytesIO
from random import Random
from zipfile import ZipFile

import docx
import pytest

from conversation_kit.files import converting
from conversation_kit.models import Attachment, Thread
from tests.support.samples import (
    FORMATS,
    HEIC,
    LOCKED_WORKBOOK,
    inline,
    pdf,
    photo,
    repacked,
    workbook,
)
from tests.support.staffing import PNG

MIB = 1024 * 1024
SHEET, BODY = "xl/worksheets/sheet1.xml", "word/document.xml"


def with_rows(rows):
    return repacked(workbook(A=[[1]]), SHEET, lambda xml: re.sub(rb"<row.*</row>", rows, xml))


def document(change=lambda xml: xml):
    docx.Document().save(buffer := BytesIO())
    return repacked(buffer.getvalue(), BODY, change)


def with_body(body):
    return document(lambda xml: xml.replace(b"<w:body>", b"<w:body>" + body))


def png_of(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def half(data):
    return data[: len(data) // 2]


def with_entities():
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    xml = f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><a>&e9;</a>'
    return repacked(workbook(A=[[1]]), SHEET, lambda _: xml)


def with_repeated_cells():
    """OpenDocument can say in a few bytes that a cell fills the sheet."""

    row = (
        b'<table:table-row table:number-rows-repeated="999999"><table:table-cell'
        b' table:number-columns-repeated="999"><text:p>1</text:p></table:table-cell>'
        b"</table:table-row></table:table>"
    )
    return repacked(
        FORMATS["rates.ods"], "content.xml", lambda xml: xml.replace(b"</table:table>", row)
    )


def archive_of_pdfs():
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for pages in [1, 2]:
            archive.writestr(f"{pages}.pdf", pdf(pages))
    return buffer.getvalue()


def locked_open_document():
    lock = lambda xml: xml.replace(b"/>", b"/><manifest:encryption-data/>", 1)  # noqa: E731
    return repacked(FORMATS["letter.odt"], "META-INF/manifest.xml", lock)


FAR_CELLS = b"".join(
    b'<row r="%d"><c r="XFD%d"><v>1</v></c></row>' % (n, n) for n in range(1, 9999)
)
CASES = {
    "pixels": (lambda: png_of(60_000, 60_000), 413, "more than 50 megapixels"),
    "unpacked": (lambda: with_rows(b" " * 101 * MIB), 413, "unpacks to more than 100"),
    "cells": (lambda: with_rows(b"<row><c><v>1</v></c></row>" * 1_000_001), 413, "1,000,000 cells"),
    "empty cells": (
        lambda: with_rows(b'<row><c s="0"/></row>' * 1_000_001),
        413,
        "1,000,000 cells",
    ),
    "far cells": (lambda: with_rows(FAR_CELLS), 413, "1,000,000 cells"),
    "long document": (lambda: with_body(b"<w:p/>" * 5 * MIB), 413, "more than 20.0"),
    "repeated cells": (with_repeated_cells, 413, "too much memory or time"),
    "locked OpenDocument": (locked_open_document, 400, "password"),
    "half a .doc": (lambda: half(FORMATS["letter.doc"]), 415, "or is damaged"),
    "locked workbook": (lambda: LOCKED_WORKBOOK, 400, "password"),
    "locked PDF": (lambda: pdf(user_password="secret", algorithm="AES-256"), 400, "password"),
    "half a JPEG": (lambda: half(photo((400, 300))), 400, "damaged"),
    "half a HEIC": (lambda: half(HEIC), 400, "damaged"),
    "half a PDF": (lambda: half(pdf()), 400, "damaged"),
    "half a workbook": (lambda: half(workbook(A=[[1]])), 400, "damaged"),
    "half a sheet": (lambda: repacked(workbook(A=[[1]]), SHEET, half), 400, "damaged"),
    "half a body": (lambda: document(half), 400, "damaged"),
    "entities": (with_entities, 400, "damaged"),
    "archive": (archive_of_pdfs, 415, "none of those"),
    "noise": (lambda: Random(1).randbytes(5000), 415, "none of those"),
}


@pytest.fixture
def cap(monkeypatch):
    """Start readers with hard limits below their own. Past one, the cause would be another."""

    def cap(mebibytes, seconds):
        limits = f"ulimit -d {mebibytes * 1024}; ulimit -t {seconds + 1}; ulimit -St {seconds}"
        run, shell = subprocess.run, ["sh", "-c", f'{limits}; exec "$@"', "sh"]
        monkeypatch.setattr(subprocess, "run", lambda command, **kw: run(shell + command, **kw))

    if sys.platform != "linux":
        pytest.skip("Only Linux limits memory")
    return cap


@pytest.mark.parametrize(("make", "status", "cause"), CASES.values(), ids=CASES)
def test_the_cause_is_named_and_nothing_is_kept(customer, settings, cap, make, status, cause):
    cap(mebibytes=300, seconds=5)

    response = customer.post(make())

    assert cause in response.json()["message"]
    assert response.status_code == status
    assert not Attachment.objects.exists()
    assert not settings.MEDIA_ROOT.exists()


@pytest.mark.parametrize(("mebibytes", "seconds"), [(100, 20), (1000, 1)], ids=["memory", "time"])
def test_a_reader_that_reaches_a_limit_ends_alone(customer, cap, mebibytes, seconds):
    cap(mebibytes, seconds)

    response = customer.post(with_body(b"<w:p/>" * MIB))

    assert "too much memory or time" in response.json()["message"]
    assert customer.upload(b"The next one works")


def test_an_overloaded_machine_is_not_the_files_fault(customer, monkeypatch):
    monkeypatch.setattr(converting, "TIMEOUT_SECONDS", 0.001)

    assert customer.post(b"words").json()["code"] == "unavailable"


def test_the_default_size_is_25_mib(customer):
    assert "larger than 25.0" in customer.post(bytes(25 * MIB + 1)).json()["message"]
    assert customer.upload(PNG.ljust(25 * MIB, b"\0"))


def test_an_inline_file_is_refused_alike(customer):
    content = [inline(png_of(60_000, 60_000), "image/png")]

    response = customer.send(runId="r", messages=[{"id": "u", "role": "user", "content": content}])

    assert "more than 50 megapixels" in response.json()["message"]
    assert not Thread.objects.exists()
