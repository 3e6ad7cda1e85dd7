import uuid

from django.contrib.auth.models import AbstractBaseUser, BaseUserManager, PermissionsMixin
from django.db import models


class Account(AbstractBaseUser, PermissionsMixin):
    """A user model as unlike Django's own as a site's may be: no username, no integer key."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    last_name = models.CharField(max_length=100, blank=True, default="", db_default="")
    is_active = models.BooleanField(default=True)
    is_staff = models.BooleanField(default=False)

    USERNAME_FIELD = "email"

    objects = BaseUserManager()

    def __str__(self):
        return self.email


class ToolRun(models.Model):
    """One row each time the scripted agent's ``refund`` runs, in whichever process."""

    label = models.TextField()

    def __str__(self):
        return self.label
