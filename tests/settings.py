"""Settings for the tests and for the servers that they start.

DATABASE_URL and REDIS_URL pick real services. Without them nothing has to be running.
"""

import json
import os
import tempfile

import dj_database_url

from example_project.settings import INSTALLED_APPS as EXAMPLE_APPS
from example_project.settings import MIDDLEWARE as EXAMPLE_MIDDLEWARE
from example_project.settings import TEMPLATES  # noqa: F401

SECRET_KEY = os.environ.setdefault("TEST_SECRET_KEY", f"tests-{os.getpid()}")
ALLOWED_HOSTS = ["*"]
INSTALLED_APPS = [app for app in EXAMPLE_APPS if "example" not in app] + ["tests.accounts"]
INSTALLED_APPS += ["tests.helpdesk"]
MIDDLEWARE = [name for name in EXAMPLE_MIDDLEWARE if "locale" not in name]
AUTH_USER_MODEL = "accounts.Account"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"

ASGI_APPLICATION = "conversation_kit.asgi.application"
CONVERSATION_KIT_AGENTS = {"default": "tests.support.agents.Scripted"}

# Named by process, so that several test runs can share a machine.
NAME = f"test_conversation_kit_{os.getpid()}"
FILE = os.path.join(tempfile.gettempdir(), f"{NAME}.sqlite3")
MEDIA_ROOT = os.path.join(tempfile.gettempdir(), f"{NAME}_media")

database = dj_database_url.config(default=f"sqlite:///{FILE}")
if "sqlite" in database["ENGINE"]:
    # The tests write beside live runs, as a site does, and so need the mode that a site needs.
    options = {"init_command": "PRAGMA synchronous=OFF", "transaction_mode": "IMMEDIATE"}
    database |= {"TEST": {"NAME": FILE}, "OPTIONS": options}
else:
    database["TEST"] = {"NAME": NAME}
if "postgresql" in database["ENGINE"]:
    database |= {"OPTIONS": {"pool": {"min_size": 1, "max_size": 12}}, "CONN_HEALTH_CHECKS": True}
DATABASES = {"default": database}

if redis_url := os.environ.get("REDIS_URL"):
    CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
            "CONFIG": {"hosts": [redis_url]},
        }
    }

if overrides := os.environ.get("TEST_SERVER_SETTINGS"):
    LOGGING = {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"console": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["console"], "level": "WARNING"},
    }
    globals().update(json.loads(overrides))
