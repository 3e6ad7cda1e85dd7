"""The tests' settings, on PostgreSQL and Redis."""

from importlib.util import find_spec

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS

# django-ag-ui holds a connection for as long as an answer streams.
DATABASES["default"].setdefault("OPTIONS", {})["pool"] = {"min_size": 2, "max_size": 24}

# An older checkout cannot load it.
INSTALLED_APPS = [app for app in INSTALLED_APPS if app != "tests.helpdesk"]

HAS_PEER = find_spec("django_ag_ui") is not None
if HAS_PEER:
    INSTALLED_APPS = [*INSTALLED_APPS, "django_spec_agents.contrib.store"]
