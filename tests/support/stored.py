"""Looking at what is stored, without the kit's help."""

import asyncio

from asgiref.sync import sync_to_async
from django.db.models import Q
from pydantic_ai.messages import ModelMessagesTypeAdapter

from conversation_kit.models import Thread
from conversation_kit.stores import get_store


async def stored_messages(thread_id="t"):
    return ModelMessagesTypeAdapter.validate_json(await get_store().load(thread_id))


def parts_of(messages, *kinds):
    return [part for message in messages for part in message.parts if part.part_kind in kinds]


def words_of(messages):
    """What the user and the assistant said, in order."""
    return [part.content for part in parts_of(messages, "user-prompt", "text")]


async def eventually(condition, seconds=25):
    """Wait for a sync condition, which may use the ORM, and return its value."""
    async with asyncio.timeout(seconds):
        while not (value := await sync_to_async(condition)()):
            await asyncio.sleep(0.02)
    return value


def is_idle():
    """Whether nothing runs and nothing waits. In one query, since the one becomes the other."""
    under_way = Q(runs__live=True) | Q(pending_work__isnull=False)
    return not Thread.objects.filter(under_way).exists()
