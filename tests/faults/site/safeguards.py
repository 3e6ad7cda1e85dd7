"""Each function takes one safeguard out of a server, to show that the checker would notice."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock, patch

from django.db import connection
from django.db.models import QuerySet
from django.db.models.signals import post_save

from conversation_kit import chat
from conversation_kit.broadcast import broadcaster
from conversation_kit.broadcast.log import RunLog
from conversation_kit.conf import Conf
from conversation_kit.db.managers import PrimaryQuerySet
from conversation_kit.models import PendingWork, Run, Tombstone
from conversation_kit.runs import approvals, dispatch, handover, lifecycle, retries
from conversation_kit.tools import transactions as atomic_tools


def journal():
    """A prompt is acknowledged before it is in the database."""

    def forget(instance, **kwargs):
        Run.objects.filter(pk=instance.pk).update(prompt="")

    post_save.connect(forget, Run, weak=False)


def fencing():
    """A process may store a run whose lease it has lost."""
    patch.object(lifecycle, "held_by", lambda holder: Run.objects.all()).start()


def recovery():
    """Nobody settles the run of a dead process."""
    patch.object(lifecycle, "reclaim", lambda *args: None).start()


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


def resuming():
    """A run that was cut short gets no further attempt."""
    patch.object(retries, "plan", lambda *args: None).start()


def unknown_outcomes():
    """Any call is repeated if its outcome is unknown."""
    patch.object(retries, "is_safe_to_repeat", lambda *args: True).start()


def finished_calls():
    """The next attempt begins again from the question."""
    patch.object(retries, "_finished", lambda *args: 1).start()
    patch.object(
        retries, "is_safe_to_repeat", _unless_unanswered(retries.is_safe_to_repeat)
    ).start()


def _unless_unanswered(is_safe):
    return lambda past, kept, abandoned, progress: is_safe(past, [*kept, *abandoned], [], progress)


def attempts():
    """A run is tried again for ever."""
    patch.object(Conf, "MAX_RUN_RETRIES", 1000).start()


def sweep():
    """Only a watcher or a notice makes a server look at a thread."""
    patch.object(dispatch, "_due_threads", list).start()


def waiting():
    """A prompt is called queued before it is in the database."""
    patch.object(
        lifecycle, "_join_the_line", lambda request: lifecycle.Queued(request.run_id)
    ).start()


def order():
    """Any waiting prompt may be the next."""

    def next_in_line():
        return PendingWork.objects.exclude(thread__runs__live=True).order_by("kind", "-pk")

    patch.object(lifecycle, "next_in_line", next_in_line).start()


def transactions():
    """A submitted prompt is committed whatever becomes of its caller's transaction."""
    submit = chat.submit

    def elsewhere(*args, **kwargs):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(submit, *args, **kwargs)
            thread.submit(lambda: connection.close())

    patch.object(chat, "submit", elsewhere).start()


def post_ids():
    """A post's id is ignored."""
    post = chat.post
    patch.object(chat, "post", lambda *args, post_id, **kwargs: post(*args, **kwargs)).start()


def handovers():
    """A takeover stops the live run, and is not written down."""
    patch.object(handover, "_change", lambda *args, **kwargs: True).start()


def atomic():
    """An atomic tool's writes commit as it makes them, apart from its result."""
    patch.object(atomic_tools, "transaction", Mock(atomic=nullcontext)).start()


SAFEGUARDS = {
    take_out.__name__: take_out
    for take_out in [
        *[journal, fencing, recovery, run_ids, decisions, tombstones, positions, primary],
        *[resuming, unknown_outcomes, finished_calls, attempts, sweep],
        *[waiting, order, transactions, post_ids, handovers, atomic],
    ]
}
