"""Each function takes one safeguard out of a server, to show that the checker would notice."""

from unittest.mock import patch

from django.db.models import QuerySet
from django.db.models.signals import post_save

from conversation_kit.db.managers import PrimaryQuerySet
from conversation_kit.models import Run, Tombstone
from conversation_kit.runs import approvals, settle
from conversation_kit.runs import recovery as recovering
from conversation_kit.runs.broadcast import broadcaster
from conversation_kit.runs.log import RunLog


def journal():
    """A prompt is acknowledged before it is in the database."""

    def forget(instance, **kwargs):
        Run.objects.filter(pk=instance.pk).update(prompt="")

    post_save.connect(forget, Run, weak=False)


def fencing():
    """A process may store a run whose lease it has lost."""
    patch.object(settle, "held_by", lambda holder: Run.objects.all()).start()


def recovery():
    """Nobody settles the run of a dead process."""
    patch.object(recovering, "_take_over", lambda *args: None).start()


def run_ids():
    """A run's id is forgotten once the next run starts."""

    def forget(instance, **kwargs):
        for run in Run.objects.filter(thread=instance.thread_id).exclude(pk=instance.pk):
            Run.objects.filter(pk=run.pk).update(client_id=run.key.hex)

    post_save.connect(forget, Run, weak=False)


def decisions():
    """An approval stays open after it is answered."""
    patch.object(approvals, "_save", lambda *args: None).start()
    patch.object(approvals, "_take_up", lambda *args: None).start()


def tombstones():
    """A deleted thread's id is free at once."""
    patch.object(Tombstone, "covers", lambda thread_id: False).start()


def positions():
    """A copy of a run's events is taken whole, wherever it starts."""

    class Trusting(RunLog):
        def merge(self, start, events):
            self.append(events)
            return True

    patch.object(broadcaster, "RunLog", Trusting).start()


def primary():
    """The kit's tables are read wherever the site's router says."""
    patch.object(PrimaryQuerySet, "db", QuerySet.db).start()


SAFEGUARDS = {
    take_out.__name__: take_out
    for take_out in [journal, fencing, recovery, run_ids, decisions, tombstones, positions, primary]
}
