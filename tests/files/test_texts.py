"""Text reaches the model as its characters, and a guess at its encoding is called one."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from conversation_kit.files.readers.texts import read_text
from conversation_kit.models import Attachment, Thread
from tests.support.samples import table
from tests.support.staffing import add_upload, command

PAYMENTS = table([["交易时间", "商户"], ["2026-03-01", "星巴克咖啡"], ["2026-03-02", "京东商城"]])
POLISH = table([["Imię", "Miasto"], ["Łukasz", "Łódź"], ["Małgorzata", "Gdańsk"]])
RUSSIAN = "Чайник;Покупатель просит доставить заказ в пятницу вечером\r\n"
FRENCH = "Théière;Le client a demandé à être livré très tôt, dès l’été à Besançon\r\n"


@pytest.mark.parametrize(("codec", "named"), [("utf-16", "UTF-16"), ("utf-8-sig", "")])
def test_unicode_is_no_guess(customer, codec, named):
    upload = customer.upload(PAYMENTS.encode(codec), "orders.csv")

    assert (upload["encoding"], upload["notes"], upload["preview"]) == (named, [], "")
    assert customer.ask("Look", upload) == ["Look", "[Attached file: orders.csv]", PAYMENTS]


def test_any_other_encoding_is_named_as_a_guess_to_both(customer):
    upload = customer.upload(POLISH.encode("cp1250"), "orders.csv")

    [note] = upload["notes"]
    assert "guessed as Windows-1250" in note
    assert customer.ask("Look", upload)[2:] == [f"[{note}]", POLISH]
    assert customer.client.get(upload["url"]).content == POLISH.encode("cp1250")


@pytest.mark.parametrize(
    ("text", "codec"),
    [
        *((FRENCH * 3, codec) for codec in ["cp1252", "mac-roman"]),
        *((RUSSIAN, codec) for codec in ["cp1251", "koi8-r", "cp866"]),
        *(("日付,店名\r\n3/1,山田商店\r\n3/2,コンビニ", codec) for codec in ["cp932", "euc-jp"]),
        ("Ad;Şehir\r\nAyşe Yılmaz;İstanbul", "cp1254"),
        ("날짜,가맹점\r\n2026-03-01,스타벅스", "cp949"),
        (PAYMENTS, "gb18030"),
    ],
    ids=lambda value: value if value.isascii() else "",
)
def test_code_pages(text, codec):
    converted = read_text(text.encode(codec))

    assert (converted.data.decode(), list(converted.notes)) == (text, ["encoding"])


def test_a_stray_nul_is_marked_and_costs_nothing_else():
    rows = "A-1001,Teapot,38\n" * 20

    assert read_text(f"a\0,b,c\n{rows}".encode()).data.decode() == f"a\ufffd,b,c\n{rows}"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff"), min_size=1)
)
@example("\x1b[31mFAILED\x1b[0m")
@example("OTTO,Hamburg\nBMW,München")
@example('<meta charset="windows-1252">café')
def test_utf8_is_itself(text):
    converted = read_text(text.encode())

    assert (converted.data.decode(), converted.encoding, converted.notes) == (text, "", {})


@pytest.mark.parametrize(
    ("text", "codec", "named"),
    [
        ("£38", "cp1252", "Windows-1252"),
        ("①髙", "cp932", "Shift JIS"),
        ("ชา", "cp874", "Windows-874"),
    ],
)
def test_an_export_keeps_the_encoding_that_an_earlier_release_found(
    customer, user, tmp_path, text, codec, named
):
    customer.ask("Look", {"id": add_upload(user, text.encode(codec)).pk})
    Attachment.objects.update(encoding=named)

    command("export_threads", "--output", export := tmp_path / "export.jsonl")
    Thread.objects.all().delete()
    command("import_threads", export)

    assert text in customer.ask("Again")
