"""Bars laid out in percentages, as SVG attributes: a strict CSP forbids inline styles."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

from .figures import Line


def daily(title: str, days: Sequence[Line], measure: Literal["tokens", "cost"]) -> dict[str, Any]:
    values = [getattr(day, measure) for day in days]
    step, highest = 100 / len(days), max(values)
    columns = [
        {
            "line": day,
            "text": day.written[measure],
            "x": f"{step * (n + 0.1):.2f}%",
            "y": percent(highest - value, highest),
            "height": percent(value, highest),
            "is_unknown": measure == "cost" and day.total.unpriced,
        }
        for n, (day, value) in enumerate(zip(days, values, strict=True))
    ]
    return {
        "title": title,
        "columns": columns,
        "width": f"{step * 0.8:.2f}%",
        "highest": columns[values.index(highest)] if highest else None,
        "has_unknown": any(column["is_unknown"] for column in columns),
    }


def percent(part: Decimal | int, whole: Decimal | int) -> str:
    return f"{100 * part / (whole or 1):.2f}%"
