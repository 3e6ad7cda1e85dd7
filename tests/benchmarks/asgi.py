"""The kit's application, with the baselines beside it."""

from channels.auth import AuthMiddlewareStack
from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import path

from conversation_kit.asgi import http, websocket_urlpatterns

from .baselines import Floor, Textbook, TextbookWithCommit

BASELINES = {"textbook": Textbook, "commit": TextbookWithCommit, "floor": Floor}

sockets = [
    path(f"ws/{name}/<thread_id>/", AuthMiddlewareStack(consumer.as_asgi()))
    for name, consumer in BASELINES.items()
]
application = ProtocolTypeRouter(
    {"http": http, "websocket": URLRouter([*websocket_urlpatterns, *sockets])}
)
