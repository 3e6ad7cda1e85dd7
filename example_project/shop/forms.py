from datetime import date
from typing import Any

from django import forms
from django.utils import timezone

from .models import Address, Order

SUNDAY = 6


class DeliveryForm(forms.ModelForm):  # type: ignore[type-arg]
    """An ordinary form, which knows nothing of the chat."""

    class Meta:
        model = Order
        fields = ["address", "day", "note"]
        widgets = {"day": forms.DateInput({"type": "date"}, "%Y-%m-%d")}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        address: Any = self.fields["address"]
        address.queryset = Address.objects.filter(customer=self.instance.customer)

    def clean_day(self) -> date:
        day: date = self.cleaned_data["day"]
        if day <= timezone.localdate():
            raise forms.ValidationError("The earliest that we can deliver is tomorrow.")
        if day.weekday() == SUNDAY:
            raise forms.ValidationError("We do not deliver on Sundays.")
        return day
