from django.apps import AppConfig, apps
from django.contrib.auth.signals import user_logged_in
from django.core import checks
from django.core.signals import request_started
from django.db.models.signals import class_prepared, post_save
from django.utils.translation import gettext_lazy as _


class ConversationKitConfig(AppConfig):
    name = "conversation_kit"
    verbose_name = _("Conversations")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import identity, runs
        from .checks import CHECKS, wsgi_server
        from .concurrency import servers
        from .conversations import backends
        from .models import ArchivedTurn
        from .models.threads import overwriting
        from .retention import deletion
        from .runs import titles
        from .transports import wsgi

        for check in CHECKS:
            checks.register(check, "conversation_kit")
        checks.register(wsgi_server, "conversation_kit", deploy=True)
        for model in apps.get_models():
            deletion.watch(model)
        class_prepared.connect(deletion.watch)  # Such as a proxy in an admin.py.
        post_save.connect(backends.after_turn_archived, ArchivedTurn)
        overwriting.connect(titles.follow_text)
        user_logged_in.connect(identity.adopt_guest_threads)
        request_started.connect(wsgi.note_request)
        servers.on_first_request(runs.serve)
