"""Files as people's cameras and programs save them."""

from io import BytesIO

from pypdf import PdfWriter


def pdf(pages=1, **encryption):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(595, 842)
    if encryption:
        writer.encrypt(**encryption)
    writer.write(buffer := BytesIO())
    return buffer.getvalue()
