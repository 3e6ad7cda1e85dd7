import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conversation_kit.exceptions import Refused
from conversation_kit.search.terms import fold, spans, terms_of


@pytest.mark.parametrize(
    ("query", "terms"),
    [
        ("doesn't aunt's", ["doesn't", "aunt's"]),
        ("“Blue  Kettle” 'red pot' tea tea", ["blue kettle", "red pot", "tea"]),
        ("'tis 12\" pipe", ["'tis", '12"', "pipe"]),
        ('  " " ', []),
    ],
)
def test_only_quotation_marks_around_words_make_a_phrase(query, terms):
    assert terms_of(query) == terms


def test_a_huge_phrase_is_refused():
    with pytest.raises(Refused, match="at most 1000 characters"):
        terms_of("a" * 1001)


@pytest.mark.parametrize(
    ("text", "query", "marked"),
    [
        ("Zur ÜBERGABE, zur Übergabe", "ubergabe", ["ÜBERGABE", "Übergabe"]),
        ("Jose\u0301 Müller", "josé muller", ["Jose\u0301", "Müller"]),
        ("Die Straße in Łódź", "STRASSE lodz", ["Straße", "Łódź"]),
        ("Maß", "s", ["ß"]),
        ("I didn’t\n  know", '"didn\'t know"', ["didn’t\n  know"]),
        ("İstanbul ΟΔΟΣ", "istanbul οδός", ["İstanbul", "ΟΔΟΣ"]),
        ("😀 ＡＢ１ 주문번호", "ab1 주문", ["ＡＢ１", "주문"]),
        ("がき काम", "かき कम", []),
    ],
)
def test_matches_are_located_as_they_were_written(text, query, marked):
    assert [text[start:end] for start, end in spans(text, terms_of(query))] == marked


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.text(max_size=12), st.text(st.characters(categories=["Lu", "Ll"]), min_size=1, max_size=5)
)
def test_a_word_is_found_and_located_in_any_text(around, word):
    text = f"{around} {word} {around}"

    assert fold(word) in fold(text)
    assert spans(text, [fold(word)])
