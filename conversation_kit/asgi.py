"""The site's whole ASGI application: Django over HTTP, and the chat over WebSockets."""

from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.apps import apps
from django.conf import settings
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application
from django.urls import re_path

__all__ = ["application", "lifespan"]

http: Any = get_asgi_application()  # Sets Django up, which the imports below need.

from .concurrency.servers import when_daphne_starts  # noqa: E402
from .consumers import NO_LAYER  # noqa: E402
from .routing import websocket_urlpatterns  # noqa: E402
from .runs import get_hub, serve  # noqa: E402

when_daphne_starts(serve)

if settings.DEBUG and apps.is_installed("django.contrib.staticfiles"):
    http = ASGIStaticFilesHandler(http)  # As runserver does, so that plain daphne shows the page.


class NoSuchSocket(AsyncWebsocketConsumer):
    """Turns down a socket on any other path."""

    channel_layer_alias = NO_LAYER

    async def connect(self) -> None:
        await self.close()


async def lifespan(scope: Any, receive: Any, send: Any) -> None:
    """Tells the kit when a server other than Daphne starts, and when it shuts down."""
    await receive()
    serve()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await get_hub().drain()
    await send({"type": "lifespan.shutdown.complete"})


sockets: list[Any] = [*websocket_urlpatterns, re_path("", NoSuchSocket.as_asgi())]  # type: ignore[arg-type]
application = ProtocolTypeRouter(
    {"http": http, "websocket": URLRouter(sockets), "lifespan": lifespan}
)
