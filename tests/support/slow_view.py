"""A sync view that waits on the server's event loop, as one does that calls ``chat.post``."""

import asyncio
import logging

from asgiref.sync import async_to_sync
from django.http import HttpResponse
from django.urls import path

from tests.urls import urlpatterns as usual_patterns


async def wait():
    logging.getLogger(__name__).warning("The view is waiting")
    await asyncio.sleep(2)


def slow(request):
    async_to_sync(wait)()
    return HttpResponse()


urlpatterns = [path("slow", slow), *usual_patterns]
