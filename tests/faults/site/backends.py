"""A store that processes can share, and channel layers that lose messages."""

import random
import uuid
from pathlib import Path

from channels_redis.core import RedisChannelLayer
from channels_redis.pubsub import RedisPubSubChannelLayer
from django.conf import settings


class FileStore:
    """Has the three methods and nothing else."""

    async def load(self, thread_id):
        try:
            return Path(settings.FAULTS_DIRECTORY, f"{thread_id}.json").read_text("utf-8")
        except FileNotFoundError:
            return None

    async def save(self, thread_id, conversation):
        draft = Path(settings.FAULTS_DIRECTORY, uuid.uuid4().hex)
        draft.write_text(conversation, "utf-8")
        draft.replace(draft.with_name(f"{thread_id}.json"))

    async def delete(self, thread_id):
        Path(settings.FAULTS_DIRECTORY, f"{thread_id}.json").unlink(missing_ok=True)


def lossy(base, **config):
    """Return a real layer that silently drops half of its messages."""
    layer, chance = base(**config), random.Random(0)

    def dropping(send):
        async def maybe_send(to, message):
            if chance.random() < 0.5:
                await send(to, message)

        return maybe_send

    layer.send, layer.group_send = dropping(layer.send), dropping(layer.group_send)
    return layer


def lossy_pubsub(**config):
    return lossy(RedisPubSubChannelLayer, **config)


def lossy_core(**config):
    return lossy(RedisChannelLayer, **config)
