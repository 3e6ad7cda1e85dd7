from django.urls import re_path

from .consumers import ChatConsumer

# Any id matches, so that a bad one gets a close code and not a failed handshake.
websocket_urlpatterns = [
    re_path(r"^ws/chat/(?P<thread_id>[^/]+)/$", ChatConsumer.as_asgi()),  # type: ignore[arg-type]
]
