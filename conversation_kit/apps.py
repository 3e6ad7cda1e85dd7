from django.apps import AppConfig
from django.conf import settings
from django.contrib.auth.signals import user_logged_in
from django.core import checks
from django.db.models.signals import post_delete, post_save, pre_delete
from django.utils.translation import gettext_lazy as _


class ConversationKitConfig(AppConfig):
    name = "conversation_kit"
    verbose_name = _("Conversations")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import identity, runs
        from .checks import CHECKS
        from .concurrency import servers
        from .files import conversions
        from .models import ArchivedTurn, Attachment, Thread
        from .retention import deletion
        from .storage import backends

        for check in CHECKS:
            checks.register(check, "conversation_kit")
        pre_delete.connect(deletion.before_thread_deleted, Thread)
        pre_delete.connect(deletion.before_user_deleted, settings.AUTH_USER_MODEL)
        post_delete.connect(conversions.delete_stored_files, Attachment)
        post_save.connect(backends.after_turn_archived, ArchivedTurn)
        user_logged_in.connect(identity.adopt_guest_threads)
        servers.when_serving(runs.serve)
