"""Text, workbooks and documents reach the model as their words."""

import re
from datetime import date, datetime, time
from io import BytesIO

import docx
import openpyxl
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pypdf import PdfReader

from conversation_kit.files.readers import codecs
from conversation_kit.files.readers.texts import read_text
from conversation_kit.files.types import convert
from conversation_kit.models import Thread
from tests.support.samples import pdf, repacked, table, workbook
from tests.support.staffing import command

ORDERS = table(
    [["Order", "Item", "Price"], *([f"A-{1001 + n}", "Teapot", "£38.00"] for n in range(12))]
)
PAYMENTS = table([["交易时间", "商户"], ["2026-03-01", "星巴克咖啡"], ["2026-03-02", "京东商城"]])
POLISH = table([["Imię", "Miasto"], ["Łukasz", "Łódź"], ["Małgorzata", "Gdańsk"]])


def text_in(data):
    return convert(data, "file").data.decode()


@pytest.mark.parametrize(
    ("text", "codec", "named"),
    [
        (ORDERS, "cp1252", "Windows-1252"),
        (PAYMENTS, "gb18030", "GB18030"),
        (PAYMENTS.replace(",", "\t"), "utf-16", "UTF-16"),
        (ORDERS, "utf-8-sig", ""),
    ],
    ids=["Windows-1252", "GB18030", "Unicode text", "CSV UTF-8"],
)
def test_excels_csv(customer, text, codec, named):
    upload = customer.upload(text.encode(codec), "orders.csv")

    assert (upload["encoding"], upload["preview"]) == (named, "")
    assert customer.ask("Look", upload) == ["Look", "[Attached file: orders.csv]", text]
    assert customer.client.get(upload["url"]).content == text.encode(codec)


@pytest.mark.parametrize(
    ("text", "codec", "language"),
    [
        ("Item;Price\r\nTeapot;38,00 €", "cp1252", "de"),
        ("Id,Note\r\n1,Customer didn’t reply – chased", "cp1252", "en"),
        ("Ad;Şehir\r\nAyşe Yılmaz;İstanbul", "cp1254", "tr"),
        ("Имя;Город\r\nИван;Москва\r\nОльга;Казань", "cp1251", "en"),
        ("日付,店名\r\n2026/03/01,山田商店\r\n2026/03/02,コンビニ", "cp932", "en"),
        ("날짜,가맹점\r\n2026-03-01,스타벅스", "cp949", "en"),
    ],
)
def test_other_code_pages(text, codec, language):
    assert read_text(text.encode(codec), codecs.for_language(language)).data.decode() == text


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), min_size=1))
@example("\x1b[31mFAILED\x1b[0m")
@example("OTTO,Hamburg\nBMW,München")
@example('<meta charset="windows-1252">café')
def test_utf8_is_always_itself(text):
    converted = read_text(text.encode(), codecs.for_language("en"))

    assert (converted.data.decode(), converted.encoding) == (text, "")


def test_the_senders_language_settles_a_latin_code_page_and_an_export_keeps_it(
    customer, settings, tmp_path
):
    settings.LANGUAGES = [("en", "English")]
    upload = customer.upload(POLISH.encode("cp1250"), "a.csv", accept_language="pl,en;q=0.8")
    assert POLISH in customer.ask("Look", upload)

    command("export_threads", "--output", export := tmp_path / "export.jsonl")
    Thread.objects.all().delete()
    command("import_threads", export)

    assert POLISH in customer.ask("Again")


def test_a_workbook_with_two_sheets_dates_and_empty_rows(customer):
    data = workbook(
        Orders=[
            ["Order", "Placed", "Note"],
            [],
            ["A-1001", (date(2026, 3, 1), "dd/mm/yyyy"), 'Say "hi", twice'],
            [None, (datetime(2026, 3, 2, 9, 30), "m/d/yy h:mm")],
            [],
        ],
        退货=[[], [None, "茶壶"]],
    )

    assert customer.ask("Look", customer.upload(data, "orders.xlsx"))[-1].splitlines() == [
        "# Sheet: Orders",
        "Order,Placed,Note",
        'A-1001,2026-03-01,"Say ""hi"", twice"',
        ",2026-03-02 09:30:00",
        "",
        "# Sheet: 退货",
        ",茶壶",
    ]


def test_a_cell_means_what_excel_shows():
    cells = {
        (0.075, "0.0%"): "7.5%",
        (1234.5, '"£"#,##0.00'): "£1234.5",
        (38, "#,##0.00 [$€-407]"): "38 €",
        (-38, '"R$" #,##0.00;("R$" #,##0.00)'): "R$ -38",
        (38, r'#,##0.00\ "zł"'): "38 zł",
        (120, r'_-* #,##0.00\ _€_-;\-* #,##0.00\ _€_-;_-* "-"??\ _€_-;_-@_-'): "120",
        (5, r"#,##0_%_);\(#,##0\)_%"): "5",
        (-5, "+0;-0"): "-5",
        (2_500_000, '0.0,,"M"'): "2500000",
        (1310100, r"00000\-000"): "01310-100",
        (45000, 31): "2023-03-15",
        (501, "00000"): "00501",
        (0.1 + 0.2, "General"): "0.3",
        (4006381333931, "0"): "4006381333931",
        (True, "General"): "TRUE",
        (time(9, 30), "h:mm"): "09:30:00",
        (1.5, "[h]:mm"): "36:00:00",
    }

    assert text_in(workbook(A=[[cell] for cell in cells])).splitlines()[1:] == [*cells.values()]


def test_a_formula_is_its_result_or_else_itself():
    book = openpyxl.Workbook()
    book.active.append([2, "=A1*2", "=A1*3"])
    book.save(buffer := BytesIO())
    with_result = lambda xml: re.sub(rb"<v ?/>|<v></v>", b"<v>4</v>", xml, count=1)  # noqa: E731

    data = repacked(buffer.getvalue(), "xl/worksheets/sheet1.xml", with_result)

    assert text_in(data).splitlines()[1] == "2,4,=A1*3"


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
        "| Item | Price |\n| Teapot | £38 |\n|  | £9 \\| £12 |",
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


def test_a_pdf_that_only_forbids_editing_is_read():
    statement = pdf(2, user_password="", owner_password="bank", algorithm="AES-256")

    sent = PdfReader(BytesIO(convert(statement, "statement.pdf").data))

    assert (sent.is_encrypted, len(sent.pages)) == (False, 2)
