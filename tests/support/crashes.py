"""What a crash leaves behind, without a process to kill."""

import asyncio
from datetime import timedelta

from django.db.models.functions import Now

from conversation_kit.models import Run


async def crash(hub, *, checkpoint=True):
    """Drop the hub's runs unsettled, and let their leases lapse."""
    if checkpoint:
        await hub.heartbeat.beat()
    runners = list(hub.runners)
    for runner in runners:
        runner.task.cancel()
    await asyncio.wait([runner.task for runner in runners])
    await hub.heartbeat.beat()  # Waits for one that was under way.
    dead = Run.objects.filter(pk__in=[runner.run.pk for runner in runners], live=True)
    await dead.aupdate(heartbeat_at=Now() - timedelta(hours=1))
    for runner in runners:
        hub.changed(runner.log.thread_id)
