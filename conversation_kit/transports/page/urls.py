from urllib.parse import quote, unquote

from django.urls import path, register_converter

from conversation_kit.models import THREAD_ID_PATTERN

from . import approvals, files, options, threads, views


class ThreadId:
    regex = THREAD_ID_PATTERN

    def to_python(self, value: str) -> str:
        return value

    def to_url(self, value: str) -> str:
        return value


class MessageId:
    """Percent-encoded with ``~`` for ``%``: an id may be ``..``, and proxies decode ``%2F``."""

    regex = "[A-Za-z0-9_~-]+"

    def to_python(self, value: str) -> str:
        return unquote(value.replace("~", "%"))

    def to_url(self, value: str) -> str:
        return quote(value, safe="").replace("~", "%7E").replace(".", "%2E").replace("%", "~")


register_converter(ThreadId, "conversation_kit_thread")
register_converter(MessageId, "conversation_kit_message")

THREAD = "threads/<conversation_kit_thread:thread_id>/"
MESSAGE = f"{THREAD}messages/<conversation_kit_message:message_id>/"

urlpatterns = [
    path("", views.chat, name="chat"),
    path("session/", views.session, name="session"),
    path("options/", options.options, name="options"),
    path("threads/", threads.thread_list, name="threads"),
    path(THREAD, threads.thread, name="thread"),
    path(f"{THREAD}download.<slug:extension>", threads.download, name="download"),
    path(
        f"{THREAD}waiting/<conversation_kit_message:run_id>/",
        threads.waiting_prompt,
        name="waiting",
    ),
    path(f"{THREAD}messages/", threads.message_list, name="messages"),
    path(f"{THREAD}versions/", threads.version_counts, name="versions"),
    path(f"{MESSAGE}versions/<int:number>/", threads.earlier_version, name="version"),
    path(f"{MESSAGE}feedback/", threads.feedback, name="feedback"),
    path(f"{MESSAGE}text/", files.message_text, name="text"),
    path(f"{MESSAGE}files/<int:number>/", files.message_file, name="file"),
    path(f"{THREAD}approvals/<uuid:key>/", approvals.approval, name="approval"),
    path("attachments/", files.upload, name="attachments"),
    path("attachments/<uuid:attachment_id>/", files.attachment, name="attachment"),
]
