"""Every language has every string, with its placeholders, and compiled."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import polib
import pytest
from django.utils import translation

import conversation_kit
from conversation_kit import chat
from conversation_kit.exceptions import Refused
from tests.support.example import clean_environment

PACKAGE = Path(conversation_kit.__file__).parent
LOCALES = ["ar", "de", "es", "fr", "ja", "pt_BR", "zh_Hans"]


def catalogue(locale, package=PACKAGE):
    return package / "locale" / locale / "LC_MESSAGES" / "django.po"


def strings(entries):
    return {
        (entry.msgctxt, entry.msgid, entry.msgid_plural): [*entry.msgstr_plural.values()]
        or [entry.msgstr]
        for entry in entries
    }


def placeholders(text):
    return sorted(re.findall(r"%(?:\(\w+\))?.", text))


@pytest.fixture(scope="module")
def in_the_source(tmp_path_factory):
    if not shutil.which("xgettext"):
        pytest.skip("needs GNU gettext")
    copy = tmp_path_factory.mktemp("source") / "package"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__", "*.po", "*.mo"))
    command = [sys.executable, "-P", "-m", "django", "makemessages", "--locale=de"]
    subprocess.run(command, cwd=copy, env=clean_environment(), check=True)
    return strings(polib.pofile(catalogue("de", copy))).keys()


@pytest.mark.parametrize("locale", LOCALES)
def test_the_catalogue_has_the_sources_strings(locale, in_the_source):
    assert strings(polib.pofile(catalogue(locale)).translated_entries()).keys() == in_the_source


@pytest.mark.parametrize("locale", LOCALES)
def test_every_form_keeps_its_placeholders(locale):
    entries = polib.pofile(catalogue(locale))
    plurals = int(re.search(r"nplurals=(\d)", entries.metadata["Plural-Forms"])[1])

    for (_, source, plural), forms in strings(entries).items():
        expected = [placeholders(source)] * (plurals if plural else 1)
        assert [placeholders(form) for form in forms if form] == expected, source


@pytest.mark.parametrize("locale", LOCALES)
def test_what_is_compiled_is_what_was_written(locale):
    written = catalogue(locale)

    assert strings(polib.mofile(written.with_suffix(".mo"))) == strings(polib.pofile(written))


def test_a_refusal_is_in_the_active_language(user, settings):
    settings.CONVERSATION_KIT_MAX_PROMPT_CHARS = 5

    with translation.override("ja"), pytest.raises(Refused, match="5 文字を超えて"):
        chat.ask("t", "Too long", user=user)


@pytest.mark.parametrize("locale", LOCALES)
def test_the_admin_is_in_the_sites_language(locale, client, staff, settings):
    settings.LANGUAGE_CODE = translation.to_language(locale)
    client.force_login(staff)

    with translation.override(settings.LANGUAGE_CODE):
        page = client.get("/admin/conversation_kit/inboxthread/").text

    assert polib.pofile(catalogue(locale)).find("Nobody is waiting.").msgstr in page
