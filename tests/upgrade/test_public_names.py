"""Code that was written against the release's manual can still call everything."""

import dataclasses
import json
import re

import pytest
from django.contrib.auth.models import Permission
from django.contrib.staticfiles import finders
from django.core.checks import run_checks
from django.urls import resolve, reverse

from conversation_kit.conf import PREFIX, conf
from conversation_kit.requests import RunRequest
from tests.upgrade import RELEASED
from tests.upgrade.public_names import describe, flags_of

API = json.loads((RELEASED / "api.json").read_text("utf-8"))
SAMPLES = {
    "thread_id": "t",
    "message_id": "m",
    "extension": "md",
    "number": "0",
    "attachment_id": "00000000-0000-0000-0000-000000000000",
}


@pytest.mark.parametrize(("path", "then"), API["names"].items(), ids=API["names"])
def test_a_name_takes_every_call_that_it_took(path, then):
    now = describe(path)  # Raises if it is gone.
    if then is None:
        return

    def positional(described):
        return [p for p in described["parameters"] if p["kind"].startswith("POSITIONAL")]

    added = [p for p in now["parameters"] if p not in then["parameters"]]
    assert now["async"] == then["async"]
    assert [p for p in then["parameters"] if p not in now["parameters"]] == []
    assert positional(now)[: len(positional(then))] == positional(then)
    assert [p for p in added if p["default"] is None and not p["kind"].startswith("VAR")] == []


def test_a_middleware_finds_the_requests_fields():
    fields = {field.name: field for field in dataclasses.fields(RunRequest) if field.init}
    untrusted, stored = fields["untrusted"].default_factory(), fields["stored"].default_factory()
    sent = ["history", "files", "tools", "context", "state"]

    assert {"thread_id", "run_id", "agent", "prompt", "attachments", *sent} <= set(fields)
    assert all(hasattr(untrusted, name) for name in sent)
    assert hasattr(RunRequest, "user") and not stored.messages


@pytest.mark.parametrize(("command", "flags"), API["flags"].items(), ids=API["flags"])
def test_a_command_has_its_flags(command, flags):
    assert set(flags) <= set(flags_of(command))


@pytest.mark.parametrize(("name", "route"), API["routes"].items(), ids=API["routes"])
def test_a_route_is_where_it_was(name, route):
    match = resolve(path := "/chat/" + re.sub(r"<(?:\w+:)?(\w+)>", lambda m: SAMPLES[m[1]], route))

    assert reverse(f"conversation_kit:{name}", kwargs=match.kwargs) == path


def test_every_setting_is_still_one(settings):
    before = run_checks(tags=["conversation_kit"])
    for name in API["settings"]:
        setattr(settings, name, getattr(conf, name.removeprefix(PREFIX)))

    assert run_checks(tags=["conversation_kit"]) == before


def test_every_permission_exists(db):
    ours = Permission.objects.filter(content_type__app_label="conversation_kit")

    assert set(API["permissions"]) <= set(ours.values_list("codename", flat=True))


def test_the_socket_module_is_at_its_address():
    with open(finders.find("conversation_kit/socket.js"), encoding="utf-8") as module:
        exported = re.findall(r"^export \w+ (\w+)", module.read(), re.MULTILINE)

    assert {"ChatSocket", "newId"} <= set(exported)
