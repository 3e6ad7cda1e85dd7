from django.conf import settings
from django.db import models

from conversation_kit.models import ThreadRelation

RETURNS_POLICY = [
    "You can return anything within 30 days of its delivery.",
    "We pay the postage, and refund you when the parcel reaches us.",
]


class Address(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="addresses")
    name = models.CharField(max_length=30)
    street = models.CharField(max_length=100)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return f"{self.name}, {self.street}"


class Order(models.Model):
    class Status(models.TextChoices):
        PACKING = "packing"
        SHIPPED = "shipped"
        DELIVERED = "delivered"
        REFUNDED = "refunded"

    number = models.CharField(max_length=16, unique=True)
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="orders")
    item = models.CharField(max_length=100)
    total = models.DecimalField(max_digits=8, decimal_places=2)
    status = models.CharField(max_length=16, choices=Status)
    whereabouts = models.CharField(max_length=100)
    address = models.ForeignKey(Address, models.SET_NULL, null=True, verbose_name="deliver to")
    day = models.DateField(null=True)
    note = models.CharField("note for the driver", max_length=100, blank=True)
    threads = ThreadRelation()

    class Meta:
        ordering = ["number"]

    def __str__(self) -> str:
        return self.number
