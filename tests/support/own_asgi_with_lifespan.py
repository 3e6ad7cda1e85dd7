"""A site's own ``asgi.py``, with the line from the manual that starts the kit with the server."""

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application

http = get_asgi_application()

from conversation_kit.asgi import lifespan  # noqa: E402
from conversation_kit.routing import websocket_urlpatterns  # noqa: E402

sockets = URLRouter(websocket_urlpatterns)
application = ProtocolTypeRouter({"http": http, "websocket": sockets, "lifespan": lifespan})
