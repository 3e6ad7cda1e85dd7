"""Libraries that ``processes`` imports once for all of its children. None of them starts anything.

Daphne is missing because importing it makes an event loop, which no two processes can share.
"""

import gc
from contextlib import suppress
from importlib import import_module

LIBRARIES = """
    ag_ui.core autobahn.twisted.websocket channels_redis.core django.contrib.admin
    django.core.handlers.asgi django.core.management.base django.db.migrations django.test
    genai_prices.data psycopg psycopg_pool pydantic_ai pydantic_ai.models.function
    pydantic_ai.ui.ag_ui twisted.internet.asyncioreactor twisted.internet.endpoints
    twisted.web.http
"""

gc.disable()
for name in LIBRARIES.split():
    with suppress(ImportError):
        import_module(name)
gc.freeze()
gc.enable()
