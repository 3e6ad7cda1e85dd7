"""Files as people's cameras and programs save them."""

import base64
import csv
from io import BytesIO, StringIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import xlsxwriter
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from pypdf import PdfWriter
from pypdf.generic import ContentStream, NameObject, read_object

FOLDER = Path(__file__).parents[1] / "files"
#: ``photo()``, saved by pillow-heif, since the kit's own library only reads HEIC.
HEIC = (FOLDER / "photo.heic").read_bytes()
#: A workbook, encrypted by msoffcrypto-tool as Excel does it.
LOCKED_WORKBOOK = (FOLDER / "locked.xlsx").read_bytes()
#: A letter, a table of rates and a slide, saved by LibreOffice in formats that no test can write.
with ZipFile(FOLDER / "formats.zip") as _formats:
    FORMATS = {name: _formats.read(name) for name in _formats.namelist()}


def photo(size=(4032, 3024)):
    """A phone's JPEG: on its side, with a position. Upright, the top half is red."""
    picture = Image.new("RGB", size, "blue")
    picture.paste("red", (0, 0, size[0] // 2, size[1]))
    exif = Image.Exif()
    exif[Base.Orientation], exif[Base.Make] = 6, "Secret camera"
    exif.get_ifd(IFD.GPSInfo).update({GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (51.0, 30.0, 0.0)})
    return saved(picture, "JPEG", exif=exif, comment="Secret comment", xmp=b"<x>Secret place</x>")


def saved(picture, kind, **options):
    picture.save(buffer := BytesIO(), kind, **options)
    return buffer.getvalue()


def pdf(pages=1, **encryption):
    """``pages`` is a number of blank ones, or the words on each."""
    writer = PdfWriter()
    for words in [""] * pages if isinstance(pages, int) else pages:
        page = writer.add_blank_page(595, 842)
        if words:
            font = b"<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
            page[NameObject("/Resources")] = read_object(BytesIO(font), None)
            content = ContentStream(None, writer)
            content.set_data(f"BT /F 12 Tf 72 720 Td ({words}) Tj ET".encode())
            page.replace_contents(content)
    if encryption:
        writer.encrypt(**encryption)
    writer.write(buffer := BytesIO())
    return buffer.getvalue()


def table(rows):
    """CSV, as Excel writes it."""
    csv.writer(text := StringIO()).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    """Each sheet is a list of rows. A cell is a value, or a value and its number format."""
    with xlsxwriter.Workbook(buffer := BytesIO()) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    value, shown_as = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.write(row, column, value, book.add_format({"num_format": shown_as}))
    return buffer.getvalue()


def repacked(data, name, change):
    """Return an Office file in which ``change`` has been applied to one part."""
    with (
        ZipFile(BytesIO(data)) as old,
        ZipFile(buffer := BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if part == name else old.read(part))
    return buffer.getvalue()


def inline(data, media_type):
    """A file as part of an AG-UI message."""
    source = {"type": "data", "value": base64.b64encode(data).decode(), "mimeType": media_type}
    return {"type": "image" if media_type.startswith("image/") else "document", "source": source}
