"""What the model is told about a form: its arguments, and what was wrong with them."""

from collections.abc import Mapping, Sequence
from typing import Any

from django import forms
from django.db.models import QuerySet
from pydantic_core import to_json

from . import fields
from .errors import in_words
from .filling import PK, Filling, View


def usage(confirm: bool) -> str:
    left_out = "An argument that you leave out keeps its value, and an empty string clears it."
    shown = "The user is shown this as a form to complete and submit, so give only what you know."
    return f"{shown} {left_out}" if confirm else left_out


def of_tool(view: View, rows: QuerySet[Any] | None) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "additionalProperties": False}
    if rows is None:
        return schema | {"properties": _properties([Filling(view)])}
    # A form may depend on its row, and none is named yet. Two of them show whether it does.
    some, samples = list(rows[: fields.MAX_CHOICES]), []
    for view.object in dict.fromkeys([*some[:1], *some[-1:]]):
        samples.append(Filling(view))
    key = forms.ModelChoiceField(rows)
    pk = _property(f"The {rows.model._meta.verbose_name}", key, fields.choices_of(key))
    return schema | {"properties": {PK: pk, **_properties(samples)}, "required": [PK]}


def explain(errors: Mapping[str, Sequence[Any]], form: forms.BaseForm) -> str:
    """Return errors in words, with the choices that this form really has."""
    told = {name: list(messages) for name, messages in errors.items()}
    for name, field in form.fields.items():
        if name in told and not field.disabled and (choices := fields.choices_of(field)):
            told[name].append(_listed(choices))
    return in_words(told)


def _properties(samples: Sequence[Filling]) -> dict[str, Any]:
    properties = {}
    for name, sample in {name: s for s in samples for name in s.fields}.items():
        first, *others = (fields.choices_of(s.fields[name]) for s in samples if name in s.fields)
        choices = first if all(other == first for other in others) else None
        properties[name] = _property(str(sample.blank[name].label), sample.fields[name], choices)
    return properties


def _property(label: str, field: forms.Field, choices: fields.Choices | None) -> dict[str, Any]:
    schema = fields.schema_of(field)
    notes = [f"{label.rstrip('.')}.", fields.help_of(field), fields.hint_for(field)]
    if choices is not None:
        notes.append(_listed(choices))
    elif isinstance(field, forms.ChoiceField):
        notes.append("The key of one of the user's choices, which are not listed here.")
    if choices:
        schema.get("items", schema)["enum"] = [value for value, _ in choices]
    return schema | {"description": " ".join(filter(None, notes))}


def _listed(choices: fields.Choices) -> str:
    if not choices:
        return "There is nothing to choose from."
    # As JSON, since a label may be anything that some user has typed.
    return f"Choices: {to_json({str(value): str(label) for value, label in choices}).decode()}"
