"""A form field's values as JSON, which reads the same in every language and time zone."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import models
from django.utils import formats, timezone
from django.utils.choices import flatten_choices
from django.utils.html import strip_tags
from django.utils.translation import gettext

#: A longer list of choices is not spelled out.
MAX_CHOICES = 50

Choices = Sequence[tuple[Any, str]]

_MULTIPLE = (forms.MultipleChoiceField, forms.ModelMultipleChoiceField)
_MOMENTS: dict[type[forms.Field], type[date | time]] = {
    forms.DateTimeField: datetime,
    forms.SplitDateTimeField: datetime,
    forms.DateField: date,
    forms.TimeField: time,
}
_TRUTHS = {"true": True, "false": False, "on": True, "1": True, "0": False}


def schema_of(field: forms.Field) -> dict[str, Any]:
    """Return the JSON schema of a field's value, without its choices."""
    if isinstance(field, forms.ChoiceField):
        one = {"type": "integer" if _has_numbers(field) else "string"}
        return {"type": "array", "items": one} if isinstance(field, _MULTIPLE) else one
    if moment := _moment_of(field):
        return {"type": "string", "format": "date-time" if moment is datetime else moment.__name__}
    if isinstance(field, forms.MultiValueField):
        return {"type": "array", "items": {"type": "string"}}
    if isinstance(field, forms.BooleanField):
        return {"type": "boolean"}
    if isinstance(field, forms.IntegerField):
        is_whole = not isinstance(field, forms.FloatField | forms.DecimalField)
        return {"type": "integer" if is_whole else "number"}
    return {"type": "string"}


def hint_for(field: forms.Field) -> str:
    """Tell a model what the type of a field's value does not."""
    if (moment := _moment_of(field)) is datetime:
        zone = timezone.get_current_timezone_name()
        return f"As YYYY-MM-DDTHH:MM, in the time zone {zone} unless it has an offset."
    if moment:
        return "As YYYY-MM-DD." if moment is date else "As HH:MM."
    if isinstance(field, forms.MultiValueField):
        return f"A list of {len(field.fields)} parts."
    if isinstance(field, forms.DurationField):
        return "As HH:MM:SS, after any number of days."
    return "As JSON text." if isinstance(field, forms.JSONField) else ""


def help_of(field: forms.Field) -> str:
    return strip_tags(str(field.help_text))  # Django takes it for HTML.


def choices_of(field: forms.Field, most: int | None = MAX_CHOICES) -> Choices | None:
    """Return each value with its label, or ``None`` if there is no list or it is too long."""
    if not isinstance(field, forms.ChoiceField):
        return None
    found = list(islice(_choices(field, most), most and most + 1))
    if most and len(found) > most:
        return None
    is_number = _has_numbers(field)
    return [(_choice(value, is_number), label) for value, label in found]


def as_json(field: forms.Field, value: Any) -> Any:
    """Return an initial or cleaned value as JSON. One that does not fit becomes its text."""
    if isinstance(field, forms.ChoiceField):
        is_number, value = _has_numbers(field), field.prepare_value(value)
        if isinstance(field, _MULTIPLE):
            chosen = [_choice(item, is_number) for item in value or ()]
            return sorted(chosen, key=lambda item: (len(str(item)), str(item)))
        return None if value in field.empty_values else _choice(value, is_number)
    if isinstance(field, forms.BooleanField):
        return None if value is None and isinstance(field, forms.NullBooleanField) else bool(value)
    if value is None or value == "":
        return None
    if moment := _moment_of(field):
        return _moment_as_json(moment, value)
    if isinstance(field, forms.MultiValueField):
        parts = value if isinstance(value, list) else field.widget.decompress(value)
        return [as_json(*pair) for pair in zip(field.fields, parts, strict=False)]
    if isinstance(field, forms.IntegerField) and (number := _number(value)) is not None:
        rounded = float(number)
        if Decimal(repr(rounded)) != number:  # A JSON number would lose digits.
            return str(number)
        return int(number) if rounded.is_integer() else rounded
    return str(field.prepare_value(value)).replace("\r\n", "\n")


def as_data(field: forms.Field, value: Any) -> Any:
    """Return JSON as the field would get it from its widget. Raises ``ValidationError``."""
    if value is None or value == "":
        return [] if isinstance(field, (*_MULTIPLE, forms.MultiValueField)) else None
    if isinstance(field, _MULTIPLE):
        return [_text(item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(field, forms.MultiValueField) and isinstance(value, list):
        return [as_data(*pair) for pair in zip(field.fields, value, strict=False)]
    text = _text(value)
    if isinstance(field, forms.BooleanField):
        if text.lower() not in _TRUTHS:  # Django would take "no" for a yes.
            raise _wrong_type()
        return _TRUTHS[text.lower()]
    if moment := _moment_of(field):
        with suppress(ValueError, OverflowError):
            parsed = moment.fromisoformat(text)
            return field.widget.decompress(parsed) if _is_split(field) else parsed
    if isinstance(field, forms.MultiValueField):
        raise _wrong_type()
    if isinstance(field, forms.IntegerField) and (number := _number(text)) is not None:
        return number
    return text  # For the field to read, in the active language.


def as_text(field: forms.Field, value: Any) -> str:
    """Return JSON as a person reads it."""
    if value in (None, []):
        return ""
    if isinstance(field, forms.ChoiceField):
        return ", ".join(_labels(field, value if isinstance(value, list) else [value]))
    if isinstance(value, bool):
        return gettext("Yes") if value else gettext("No")
    if isinstance(value, list):
        return " ".join(str(part) for part in value if part is not None)
    if moment := _moment_of(field):
        with suppress(ValueError):
            parsed = moment.fromisoformat(value)
            return str(formats.localize(_local(parsed) if isinstance(parsed, datetime) else parsed))
    if isinstance(field, forms.IntegerField) and (number := _number(value)) is not None:
        return formats.number_format(number, getattr(field, "decimal_places", None))
    return str(value)


def has_time_zone(field: forms.Field) -> bool:
    return _moment_of(field) is datetime


def _choices(field: forms.ChoiceField, most: int | None = None) -> Iterator[tuple[Any, str]]:
    if isinstance(field, forms.ModelChoiceField):
        rows: Any = field.queryset
        for row in rows.all()[: most and most + 1]:
            yield forms.ModelChoiceField.prepare_value(field, row), field.label_from_instance(row)
    else:
        pairs: Any = flatten_choices(field.choices)  # type: ignore[arg-type]
        yield from ((value, str(label)) for value, label in pairs if value not in (None, ""))


def _labels(field: forms.ChoiceField, values: Sequence[Any]) -> list[str]:
    if isinstance(field, forms.ModelChoiceField):
        key, rows = field.to_field_name or "pk", field.queryset
        assert rows is not None
        found = rows.filter(**{f"{key}__in": values})
        known = {str(row.serializable_value(key)): field.label_from_instance(row) for row in found}
    else:
        known = {str(value): label for value, label in _choices(field)}
    return [str(known.get(str(value), value)) for value in values]


def _has_numbers(field: forms.ChoiceField) -> bool:
    if not isinstance(field, forms.ModelChoiceField):
        kinds = {type(value) for value, _ in _choices(field)}
        return bool(kinds) and all(issubclass(kind, int) and kind is not bool for kind in kinds)
    assert field.queryset is not None
    options = field.queryset.model._meta
    key = options.get_field(field.to_field_name) if field.to_field_name else options.pk
    while isinstance(key, models.ForeignKey):
        key = key.target_field
    return isinstance(key, models.IntegerField)


def _choice(value: object, is_number: bool) -> int | str:
    with suppress(ValueError):
        if is_number and abs(number := int(str(value))) < 2**53:  # Past that, JavaScript rounds.
            return number
    return str(value)


def _moment_of(field: forms.Field) -> type[date | time] | None:
    return next((moment for kind, moment in _MOMENTS.items() if isinstance(field, kind)), None)


def _is_split(field: forms.Field) -> bool:
    return isinstance(field, forms.SplitDateTimeField)


def _moment_as_json(moment: type[date | time], value: object) -> str:
    if isinstance(value, datetime):
        local = _local(value)
        value = local.date() if moment is date else local.time() if moment is time else local
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _local(moment: datetime) -> datetime:
    with suppress(OverflowError):  # At the very ends of the calendar.
        return timezone.localtime(moment) if timezone.is_aware(moment) else moment
    return moment


def _number(value: object) -> Decimal | None:
    with suppress(ArithmeticError):
        return number if (number := Decimal(str(value))).is_finite() else None
    return None


def _text(value: object) -> str:
    if isinstance(value, dict | list):  # Or its ``repr`` would be saved.
        raise _wrong_type()
    return str(value)


def _wrong_type() -> ValidationError:
    return ValidationError(gettext("Enter a valid value."), code="invalid")
