"""What was cut, left out or guessed in a file, in the same words for its owner and the model."""

from collections.abc import Callable

from django.utils.translation import gettext_noop

from .readers.base import Notes

SENTENCES = {
    "encoding": gettext_noop(
        "Its encoding was guessed as %(detail)s, so accents and currency signs may be wrong."
    ),
    "as_text": gettext_noop("Only the text of this PDF is sent, without its pictures or layout."),
    "pages_without_text": gettext_noop("Pages with no text that can be read: %(detail)s."),
    "first_pages": gettext_noop("It is read only as far as page %(detail)s."),
    "unreadable_text": gettext_noop("Its text cannot be read."),
    "pictures": gettext_noop("Its pictures are left out."),
    "symbols": gettext_noop("Some of its symbols or form fields cannot be read."),
    "enclosed": gettext_noop("Files within it that are left out: %(detail)s."),
    "enclosed_pdf": gettext_noop("Of a PDF within it, only the text is sent."),
    "sheets": gettext_noop("Number of sheets that are missing from it: %(detail)s."),
    "formulas": gettext_noop("Formulas that were saved without a result are sent as written."),
    "older_document": gettext_noop(
        "In this older format, headers, comments, symbols and layout may be lost,"
        " and deleted words may show. A copy as .docx or .pptx is read better."
    ),
    "older_workbook": gettext_noop(
        "In this format, hidden cells, comments and charts are left out, and numbers are rounded"
        " as shown. A copy as .xlsx is read better."
    ),
    "first_frame": gettext_noop("Only its first frame is sent."),
    "pieces": gettext_noop("It is sent in %(detail)s pieces, which overlap a little."),
    "shrunk": gettext_noop("It is shrunk, so small writing may be lost."),
    "cut": gettext_noop("Only the first %(detail)s%% of its text fits in this message."),
    "left_out": gettext_noop("It does not fit in this message, and is left out."),
}


def in_words(notes: Notes, translate: Callable[[str], str] = str) -> list[str]:
    return [
        translate(sentence) % {"detail": notes[name]}
        for name, sentence in SENTENCES.items()
        if name in notes
    ]
