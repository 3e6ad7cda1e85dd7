"""A document reaches the model as its words, or both it and the owner are told what is missing."""

import re
from email.message import EmailMessage
from io import BytesIO

import docx
import pytest
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pypdf import PdfReader, PdfWriter
from pypdf.annotations import Text
from pypdf.generic import read_object

from conversation_kit.files import types
from conversation_kit.files.readers import pdfs
from conversation_kit.files.readers.dispatch import read
from conversation_kit.files.readers.passages import HEADING
from tests.support.samples import FORMATS, pdf, repacked, workbook
from tests.support.staffing import PNG

RELATIONSHIP = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"


def text_in(data):
    return read(data, as_text=True).data.decode()


def saved(document):
    document.save(buffer := BytesIO())
    return buffer.getvalue()


def with_body(xml):
    start = b"<w:body>"
    change = lambda old: old.replace(start, start + xml.encode())  # noqa: E731
    return repacked(saved(docx.Document()), "word/document.xml", change)


def run(words):
    return f'<w:r><w:t xml:space="preserve">{words}</w:t></w:r>'


def field(data):
    ends = '<w:r><w:instrText>FORM</w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar></w:r>{ends}'
    )


def test_a_document_with_a_table(customer):
    document = docx.Document()
    document.add_heading("Returns & refunds", 1)
    document.add_paragraph("Within <30> days.")
    document.add_paragraph("Keep the box", style="List Bullet")
    grid = document.add_table(3, 2)
    grid.cell(1, 0).merge(grid.cell(2, 0))
    for (row, column), words in {
        (0, 0): "Item",
        (0, 1): "Price",
        (1, 0): "Teapot",
        (1, 1): "£38",
        (2, 1): "£9 | £12",
    }.items():
        grid.cell(row, column).text = words
    document.save(buffer := BytesIO())

    assert customer.ask("Look", customer.upload(buffer.getvalue()))[-1].split("\n\n") == [
        "# Returns & refunds",
        "Within <30> days.",
        "- Keep the box",
        "| Item | Price |\n| Teapot | £38 |\n| Teapot | £9 \\| £12 |",
    ]


def test_clauses_have_the_numbers_that_word_shows():
    document = docx.Document()
    levels = [("decimal", "%1."), ("lowerLetter", "%1(%2)"), ("upperRoman", "%3)")]
    kind = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{spelling}"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for depth, (spelling, label) in enumerate(levels)
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride>'
    for xml in [
        f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{kind}</w:abstractNum>',
        f'<w:num {nsdecls("w")} w:numId="91"><w:abstractNumId w:val="90"/></w:num>',
        f'<w:num {nsdecls("w")} w:numId="92"><w:abstractNumId w:val="90"/>{restart}</w:num>',
    ]:
        document.part.numbering_part.element.append(parse_xml(xml))
    places = [(91, 0), (91, 1), (91, 1), *[(91, 2)] * 4, (91, 0), (91, 1), (92, 0), (92, 0)]
    for list_id, depth in places:
        place = document.add_paragraph("x")._p.get_or_add_pPr().get_or_add_numPr()
        place.get_or_add_numId().val, place.get_or_add_ilvl().val = list_id, depth
    for title in ["Payment", "Delivery"]:
        document.add_paragraph(title, style="List Number")
        document.add_paragraph("Terms.")
    document.save(buffer := BytesIO())

    assert text_in(buffer.getvalue()).replace(" x", "").split("\n\n") == [
        *["1.", "1(a)", "1(b)", "I)", "II)", "III)", "IV)", "2.", "2(a)", "7.", "8."],
        *["1. Payment", "Terms.", "2. Delivery", "Terms."],
    ]


def test_a_heading_takes_its_level_of_number_from_its_style():
    document = docx.Document()
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:lvlText w:val="{label}"/></w:lvl>'
        for depth, label in enumerate(["%1", "%1.%2"])
    )
    for xml in [
        f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{levels}</w:abstractNum>',
        f'<w:num {nsdecls("w")} w:numId="91"><w:abstractNumId w:val="90"/></w:num>',
    ]:
        document.part.numbering_part.element.append(parse_xml(xml))
    for depth in [0, 1]:
        place = document.styles[f"Heading {depth + 1}"].element.pPr.get_or_add_numPr()
        place.get_or_add_numId().val, place.get_or_add_ilvl().val = 91, depth
    for level in [1, 2, 2, 1]:
        document.add_heading("x", level)

    assert text_in(saved(document)).split("\n\n") == ["# 1 x", "## 1.1 x", "## 1.2 x", "# 2 x"]


MENU = '<w:result w:val="1"/><w:listEntry w:val="small"/><w:listEntry w:val="large"/>'
IN_A_SENTENCE = {
    "not": f"<w:r><w:ruby><w:rt>{run('nott')}</w:rt>"
    f"<w:rubyBase>{run('not')}</w:rubyBase></w:ruby></w:r>",
    "950": f'<w:fldSimple w:instr="MERGEFIELD Deposit">{run(950)}</w:fldSimple>',
    "large": field(f"<w:ddList>{MENU}</w:ddList>"),
    "[x]": field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>'),
    "[ ]": field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>'),
    "10^6": run(10) + '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>6</w:t></w:r>',
    "-5μg": "<w:r><w:noBreakHyphen/><w:t>5</w:t>"
    '<w:sym w:font="Symbol" w:char="F06D"/><w:t>g</w:t></w:r>',
    "[symbol]": '<w:r><w:sym w:font="Webdings" w:char="F041"/></w:r>',
    "~~50~~": "<w:r><w:rPr><w:strike/></w:rPr><w:t>50</w:t></w:r>",
    "new": f"<w:del><w:r><w:delText>old</w:delText></w:r></w:del><w:ins>{run('new')}</w:ins>",
    r"$\frac{3}{4}$": "<m:oMath><m:f><m:num><m:r><m:t>3</m:t></m:r></m:num>"
    "<m:den><m:r><m:t>4</m:t></m:r></m:den></m:f></m:oMath>",
}


@pytest.mark.parametrize(("words", "xml"), IN_A_SENTENCE.items(), ids=IN_A_SENTENCE)
def test_a_sentence_keeps_all_that_word_shows(words, xml):
    converted = read(with_body(f"<w:p>{run('Take ')}{xml}{run(' daily.')}</w:p>"))

    assert converted.data.decode() == f"Take {words} daily."
    assert bool(converted.notes) == (words == "[symbol]")


def test_a_row_that_starts_late_stays_under_its_headings():
    def row(*cells, start=""):
        return f"<w:tr>{start}{''.join(f'<w:tc><w:p>{run(c)}</w:p></w:tc>' for c in cells)}</w:tr>"

    late = row("Adult", "Child", start='<w:trPr><w:gridBefore w:val="1"/></w:trPr>')

    text = text_in(with_body(f"<w:tbl>{late}{row('Day', 12, 5)}</w:tbl>"))

    assert text == "|  | Adult | Child |\n| Day | 12 | 5 |"


def test_words_that_the_reader_does_not_know_of_follow_the_rest():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.add_comment(document.add_paragraph("Not approved").runs, "Approved")
    unknown = f"<w:r {nsdecls('w')}><w:novelty><w:t>never </w:t></w:novelty><w:t>cash</w:t></w:r>"
    document.add_paragraph("Pay ")._p.append(parse_xml(unknown))

    body, rest = text_in(saved(document)).split(HEADING)

    assert body.startswith("Not approved\n\nPay ")
    assert set(rest.strip().splitlines()) == {
        "[Passage] Pay never cash",
        "[Header] Draft",
        "[Comment] Approved",
    }


def test_a_file_within_a_document_is_read_or_named_to_both(customer):
    document = docx.Document()
    document.add_picture(BytesIO(PNG))
    for name, kind, data in [
        ("page.html", "aFChunk", b"<style>p {}</style><p>Nine&nbsp;weeks</p>"),
        ("embeddings/prices.xlsx", "package", workbook(A=[["Pot", 38]])),
        ("embeddings/plan.bin", "oleObject", bytes(600)),
    ]:
        part = Part(PackURI(f"/word/{name}"), "a/b", data, document.part.package)
        document.part.relate_to(part, RELATIONSHIP + kind)

    *_, note, text = customer.ask("Look", upload := customer.upload(saved(document)))

    assert re.split(r"\n\n+", text) == [
        "[Image]",
        "[Enclosed file: page.html]\nNine weeks",
        "[Enclosed file: prices.xlsx]\n# Sheet: A\nPot,38",
        "[Enclosed file, left out: plan.bin]",
    ]
    assert upload["notes"] == [
        "Its pictures are left out.",
        "Files within it that are left out: 1.",
    ]
    assert note == f"[{' '.join(upload['notes'])}]"


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.startswith("rates")])
def test_other_formats_and_a_note_where_they_cannot_be_checked(name):
    converted = read(FORMATS[name])

    assert "Teapots sell best in winter." in converted.data.decode()
    assert types.extension_for(converted.original_type) == name[name.index(".") :]
    assert ("older_document" in converted.notes) == name.endswith((".doc", ".ppt", ".rtf"))


def test_an_open_document_keeps_its_header_comments_and_powers():
    text = text_in(FORMATS["letter.odt"])

    assert text.replace("[Comment: Too many]", "", 1).split("\n\n")[1:] == [
        "Up to 10^6 a year.",
        f"{HEADING}\n[Header or footer] Draft",
    ]
    assert "[Comment: Too many]" in text


def mail(subject, **options):
    message = EmailMessage()
    message["From"], message["Subject"] = "Jürgen <j@example.com>", subject
    message.set_content("Die Tür kam beschädigt an.", **options)
    return message


def test_an_e_mail_with_all_that_it_holds():
    message = mail("Tür")
    html = '<p>See <a href="https://example.com/">this</a></p><table><tr><td>Door<td>£90</table>'
    message.add_alternative(html, subtype="html", cte="base64")
    message.add_attachment(pdf(["Invoice"]), "application", "pdf", filename="a.pdf")
    message.add_attachment(PNG, "image", "png", filename="door.png")
    message.add_attachment(mail("Früher", charset="iso-8859-1", cte="quoted-printable"))

    converted = read(bytes(message))

    assert converted.data.decode().split("\n\n") == [
        "From: Jürgen <j@example.com>\nSubject: Tür",
        "See this (https://example.com/)\n| Door | £90",
        "[Enclosed file: a.pdf]\n[Page 1]\nInvoice",
        "[Enclosed file, left out: door.png]",
        "[Enclosed file: message/rfc822]\nFrom: Jürgen <j@example.com>\nSubject: Früher",
        "Die Tür kam beschädigt an.",
    ]
    assert converted.notes == {"enclosed": 1, "enclosed_pdf": ""}


def test_a_table_in_an_e_mail_keeps_its_columns():
    rows = [["Item", "Net", "Gross"], ["Door", "&nbsp;", "90"]]
    # Outlook puts each cell's words in a paragraph.
    cells = ("".join(f"\n<td>\n<p>{cell}</p>\n</td>" for cell in row) for row in rows)
    html = "".join(f"<tr>{row}</tr>" for row in cells)
    message = mail("Quote")
    message.set_content(f"<table>{html}<tr><td colspan=2><p>Total</p><td>90</table>Thanks", "html")

    assert text_in(bytes(message)).splitlines()[3:] == [
        "| Item | Net | Gross",
        "| Door |  | 90",
        "| [Across 2 columns] Total | 90",
        "Thanks",
    ]


def test_an_e_mail_that_calls_windows_1252_latin_1_keeps_its_euro_sign():
    head = b"From: a@example.com\nContent-Type: text/plain; charset=ISO-8859-1\n\n"

    assert text_in(head + "38 € für Tee".encode("cp1252")).endswith("38 € für Tee")


def test_e_mails_within_e_mails_end_with_a_mark():
    message = mail("0")
    for number in range(1, 9):
        inner, message = message, mail(str(number))
        message.add_attachment(inner)

    assert text_in(bytes(message)).endswith("[Enclosed file, left out: message/rfc822]")


@pytest.mark.parametrize(
    "text", ["From: Ann\nTo: Bo\nRoom: 4\n\nHello", "A PDF starts with %PDF-1.7 and ends with EOF."]
)
def test_a_text_that_only_looks_like_another_type_stays_as_it_is(text):
    assert text_in(text.encode()) == text


@pytest.mark.parametrize("stray", [b"\r\n", b"\xef\xbb\xbf", b"<b>Warning</b> on line 3\n"])
def test_a_pdf_after_stray_bytes(stray):
    converted = read(stray + pdf(2))

    assert (converted.media_type, converted.data) == ("application/pdf", pdf(2))


def test_a_pdfs_text_has_its_filled_fields_and_comments():
    writer = PdfWriter(clone_from=BytesIO(pdf(["Claim"])))
    filled = b"<< /Subtype /Widget /Rect [0 0 9 9] /T (Amount) /V (950) >>"
    writer.add_annotation(0, read_object(BytesIO(filled), None))
    writer.add_annotation(0, Text(rect=(0, 0, 9, 9), text="Too high"))
    writer.write(buffer := BytesIO())

    assert text_in(buffer.getvalue()) == "[Page 1]\nClaim\n[Field Amount] 950\n[Comment] Too high"


def test_a_pdf_that_takes_too_long_gives_its_first_pages(monkeypatch):
    monkeypatch.setattr(pdfs, "MAX_TEXT_SECONDS", 0)

    converted = read(pdf(["One", "Two"]), as_text=True)

    assert (converted.data, converted.notes) == (b"[Page 1]\nOne", {"first_pages": 1})


def test_a_pdf_that_only_forbids_editing_is_read():
    statement = pdf(2, user_password="", owner_password="bank", algorithm="AES-256")

    sent = PdfReader(BytesIO(read(statement).data))

    assert (sent.is_encrypted, len(sent.pages)) == (False, 2)
