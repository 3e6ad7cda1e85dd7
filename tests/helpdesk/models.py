import uuid

from django.conf import settings
from django.db import models

from conversation_kit.models import ThreadRelation


class Organization(models.Model):
    name = models.SlugField(unique=True)
    members = models.ManyToManyField(settings.AUTH_USER_MODEL)
    monthly_tokens = models.PositiveIntegerField(default=5_000_000)

    def __str__(self):
        return self.name


class Ticket(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    organization = models.ForeignKey(Organization, models.CASCADE)
    summary = models.CharField(max_length=200)
    threads = ThreadRelation()

    def __str__(self):
        return self.summary


def tickets_of(user):
    if not user.is_authenticated:
        return Ticket.objects.none()
    return Ticket.objects.filter(organization__members=user.pk)
