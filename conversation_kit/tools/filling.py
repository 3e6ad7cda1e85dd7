"""A tool's form with values in it, whether they came as JSON or from a browser."""

from collections.abc import Mapping
from typing import Any, Protocol, TypedDict

from django import forms
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.utils.datastructures import MultiValueDict
from django.utils.translation import gettext

from .fields import as_data, as_json, as_text, choices_of, help_of, schema_of

#: The argument that names the row.
PK = "pk"

#: By field, as JSON.
Values = Mapping[str, Any]


class View(Protocol):
    """What a form is made from."""

    object: Any
    data: Any

    def get_form(self) -> forms.BaseForm: ...


class Change(TypedDict):
    """One field, as a person reads it."""

    label: str
    old: str
    new: str


class Filling:
    """What a form starts with, and what it makes of other values.

    Validating a model form changes its instance, so bind each of these once.
    """

    def __init__(self, view: View) -> None:
        self.view, self.title = view, str(view.object or "")
        self.blank = self.form()
        #: Those that a model or a person may set.
        self.fields = {
            name: field for name, field in self.blank.fields.items() if not field.disabled
        }
        self.initial = {
            name: as_json(field, self.blank[name].initial) for name, field in self.fields.items()
        }
        columns = {field.name for field in view.object._meta.get_fields()} if view.object else ()
        #: The part of ``initial`` that the row holds.
        self.row = {name: value for name, value in self.initial.items() if name in columns}

    def form(self, data: Any = None) -> forms.BaseForm:
        self.view.data = data
        form = self.view.get_form()
        check_fields(type(self.view).__name__, form.fields)
        for field in form.fields.values():
            field.disabled |= field.widget.is_hidden  # Django then reads only its initial value.
            field.show_hidden_initial = False
        return form

    def bind(self, values: Values) -> forms.BaseForm:
        """Return the form, validated. What ``values`` leaves out keeps its initial value."""
        values = {**self.initial, **values}
        data: MultiValueDict[str, Any] = MultiValueDict()  # For a form that looks at it itself.
        for name in self.fields:
            given = values[name] if isinstance(values[name], list) else [values[name]]
            data.setlist(self.blank.add_prefix(name), [v for v in given if v is not None])
        form, wrong = self.form(data), {}
        for name in self.fields.keys() & form.fields.keys():
            field = form.fields[name]
            try:
                field.widget = Given(field.widget, as_data(field, values[name]))
            except ValidationError as error:
                field.widget, wrong[name] = Given(field.widget, None), error
        form.full_clean()
        for name in values.keys() - self.fields.keys():
            wrong[name] = ValidationError(gettext("This field cannot be set."))
        for name, problem in wrong.items():
            form.errors[name] = form.error_class([problem])
        return form

    def values_of(self, form: forms.BaseForm) -> dict[str, Any]:
        """Return what was entered in each field that has no error."""
        valid = (name for name in self.fields if name in form.fields and not form.has_error(name))
        return {name: _entered(form[name]) for name in valid}

    def changed_since(self, row: Values) -> set[str]:
        return {name for name, value in self.row.items() if row.get(name, value) != value}

    def describe(self, values: Values) -> dict[str, Any]:
        """Return the form as data, for a client that draws it itself."""
        described = []
        for name, field in self.fields.items():
            about = {"name": name, "label": str(self.blank[name].label), **schema_of(field)}
            about |= {"help": help_of(field), "required": field.required}
            if (choices := choices_of(field)) is not None:
                about["choices"] = [{"value": key, "label": str(label)} for key, label in choices]
            about["value"] = values.get(name, self.initial[name])
            described.append(about | {"old": self.initial[name]} if self.view.object else about)
        return {"object": self.title, "fields": described}

    def with_pk(self, values: Values) -> dict[str, Any]:
        if not (row := self.view.object):
            return dict(values)
        return {PK: as_json(forms.ModelChoiceField(type(row)._base_manager.all()), row), **values}

    def without_pk(self, arguments: Values) -> dict[str, Any]:
        return {
            name: value
            for name, value in arguments.items()
            if not (name == PK and self.view.object)
        }


class Given(forms.Widget):
    """Hands a field its value, in place of the widget that would read it from a browser's data."""

    def __init__(self, widget: Any, value: Any) -> None:
        super().__init__()
        self.widget, self.value = widget, value
        self.supports_microseconds = widget.supports_microseconds

    def value_from_datadict(self, *_: Any) -> Any:
        return self.value

    def value_omitted_from_data(self, *_: Any) -> bool:
        return False

    def decompress(self, value: Any) -> Any:
        return self.widget.decompress(value)


def changes_in(form: forms.BaseForm, *, is_edit: bool) -> list[Change]:
    """Return what a valid form changes or, if it edits nothing, all that it holds."""
    changes = []
    for name, field in form.fields.items():
        if field.disabled:
            continue
        old = as_json(field, form[name].initial) if is_edit else None
        new = _entered(form[name])
        if new != old and (is_edit or new != []):
            label = str(form[name].label)
            changes.append(Change(label=label, old=as_text(field, old), new=as_text(field, new)))
    return changes


def check_fields(tool: str, fields: Mapping[str, forms.Field]) -> None:
    for name, field in fields.items():
        if isinstance(field, forms.FileField):
            problem = "takes a file, which a tool's arguments cannot hold"
        elif isinstance(field.widget, forms.PasswordInput):
            problem = "takes a password, which would be stored in the chat and sent to the model"
        elif name == PK:
            problem = "has the name of the argument that names a row"
        else:
            continue
        raise ImproperlyConfigured(
            f"{tool} cannot serve its form: the field {name!r} {problem}. Use a form without it."
        )


def _entered(bound: forms.BoundField) -> Any:
    """Not from ``cleaned_data``, which a form may turn into what it would not take again."""
    is_key = isinstance(bound.field, forms.ChoiceField)
    return as_json(bound.field, bound.data if is_key else bound.field.clean(bound.data))
