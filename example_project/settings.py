"""Settings for the example shop. They suit one's own machine, and no server."""

import os
from pathlib import Path
from typing import Any

import dj_database_url

BASE_DIR = Path(__file__).resolve().parent

DEBUG = True
SECRET_KEY = "only-for-the-example"  # noqa: S105
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]

INSTALLED_APPS = [
    "daphne",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "conversation_kit",
    "example_project.shop",
]

ASGI_APPLICATION = "conversation_kit.asgi.application"
CONVERSATION_KIT_AGENTS = {
    "default": "example_project.shop.agents.Support",
    "order": "example_project.shop.agents.OrderSupport",
}

# Any Pydantic AI model, such as "openai:gpt-6.1-sol". Without one, a script stands in.
CHAT_MODEL = os.environ.get("CHAT_MODEL")

database: dict[str, Any] = dict(dj_database_url.config(default=f"sqlite:///{BASE_DIR}/db.sqlite3"))
if "postgresql" in database["ENGINE"]:
    database |= {"OPTIONS": {"pool": {"max_size": 20}}, "CONN_HEALTH_CHECKS": True}
elif "sqlite" in database["ENGINE"]:
    database["OPTIONS"] = {"transaction_mode": "IMMEDIATE"}
DATABASES = {"default": database}

if redis_url := os.environ.get("REDIS_URL"):
    CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
            "CONFIG": {"hosts": [redis_url]},
        }
    }

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

ROOT_URLCONF = "example_project.urls"
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "/"
STATIC_URL = "static/"
MEDIA_ROOT = os.environ.get("MEDIA_ROOT", BASE_DIR / "media")
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
