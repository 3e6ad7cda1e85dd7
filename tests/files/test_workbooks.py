"""A workbook reaches the model as what Excel shows."""

import re
from datetime import date, datetime, time
from io import BytesIO
from zipfile import ZipFile

import openpyxl
import pytest
import xlsxwriter

from conversation_kit.files.readers.dispatch import read
from tests.support.samples import FORMATS, repacked, workbook
from tests.support.staffing import PNG

SHEET = "xl/worksheets/sheet1.xml"


def text_in(data):
    return read(data).data.decode()


def made(fill):
    with xlsxwriter.Workbook(buffer := BytesIO()) as book:
        fill(book.add_worksheet("A"))
    return buffer.getvalue()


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


def test_the_zero_that_a_program_stores_for_a_formula_is_not_believed(customer):
    def fill(sheet):
        sheet.write_row(0, 0, [120, 0, "=SUM(A1:B1)"])
        sheet.write_formula(0, 3, "=A1*2", value=240)

    upload = customer.upload(data := made(fill))
    calculated = repacked(
        data, "xl/workbook.xml", lambda xml: xml.replace(b'Load="1"', b'Load="0"')
    )

    *_, note, text = customer.ask("Look", upload)
    assert text.splitlines()[1] == "120,0,=SUM(A1:B1),240"
    assert note == f"[{upload['notes'][0]}]"
    assert "sent as written" in note
    assert text_in(calculated).splitlines()[1] == "120,0,0,240"


def test_a_formula_that_was_filled_down_and_an_empty_result():
    rows = (
        b'<row><c><f t="shared" si="0" ref="A1:A2">B1*2</f></c></row>'
        b'<row><c><f t="shared" si="0"/></c><c t="str"><f>""</f><v/></c>'
        b'<c t="inlineStr"><is><t>End</t><rPh><t>reading</t></rPh></is></c></row>'
    )
    data = repacked(workbook(A=[[1]]), SHEET, lambda xml: re.sub(rb"<row.*</row>", rows, xml))
    data = repacked(data, "xl/workbook.xml", lambda xml: xml.replace(b'Load="1"', b'Load="0"'))

    assert text_in(data).splitlines()[1:] == ["=B1*2", "=B2*2,,End"]


def test_a_cell_that_is_merged_down_holds_for_each_of_its_rows():
    def fill(sheet):
        sheet.merge_range("A1:C2", "Rates")
        sheet.write_column("A3", ["North", "Islands", "Pick-up"])
        sheet.merge_range("B3:B4", 9)

    title, *rows = text_in(made(fill)).splitlines()

    assert rows == ["Rates", "North,9", "Islands,9", "Pick-up"]
    assert "repeated" in title


@pytest.mark.parametrize("name", ["rates.xls", "rates.ods"])
def test_other_formats_of_workbook(name):
    assert text_in(FORMATS[name]).endswith("Zone,Postage\nNorth,9\nIslands,9")


def test_escapes_are_decoded_once():
    assert text_in(workbook(A=[["Ring\r\ntwice", "_x0041_"]])).endswith('"Ring\ntwice",_x0041_\n')


def test_what_lies_beside_the_cells_is_given_or_named():
    def fill(sheet):
        sheet.write("A1", "Rent")
        sheet.write_comment("A1", "Rent")
        sheet.insert_textbox("C3", "Paid in cash")
        sheet.insert_image("E5", "logo.png", {"image_data": BytesIO(PNG)})

    converted = read(made(fill))

    assert set(converted.data.decode().splitlines()[-2:]) == {
        "[Comment on A1] Rent",
        "[In a drawing] Paid in cash",
    }
    assert converted.notes == {"pictures": ""}


def strict(name, xml):
    for usual, other in [
        (b"spreadsheetml/2006", b"spreadsheetml"),
        (b"Document/2006", b"Document"),
    ]:
        xml = xml.replace(usual, other)
    return name, xml.replace(b"schemas.openxmlformats.org", b"purl.oclc.org/ooxml")


@pytest.mark.parametrize(
    "change",
    [
        strict,
        lambda name, xml: (name, re.sub(rb"<fill>.*?</fill>", b"<fill/>", xml)),
        lambda name, xml: (
            name,
            xml.replace(b'<c r="A1"', b'<c s="" r="A1"').replace(b' s="1"', b""),
        ),
        lambda name, xml: (name.replace("/", "\\"), xml),
        lambda name, xml: (name.replace("shared", "Shared"), xml),
    ],
    ids=["Strict", "empty fill", "empty style", "backslashes", "case"],
)
def test_a_workbook_that_excel_opens_is_read(change):
    clean = workbook(A=[["Saucers", (0.31, "0%")]])
    with ZipFile(BytesIO(clean)) as old, ZipFile(buffer := BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(*change(name, old.read(name)))

    assert text_in(buffer.getvalue()) == text_in(clean) == "# Sheet: A\nSaucers,31%\n"


def test_a_sheet_that_is_missing_is_named():
    data = repacked(
        workbook(A=[[1]], B=[[2]]),
        "xl/_rels/workbook.xml.rels",
        lambda xml: xml.replace(b"sheet2", b"gone"),
    )

    assert text_in(data).endswith("# Sheet: B\n[The sheet is missing from the file]\n")
    assert read(data).notes == {"sheets": 1}
