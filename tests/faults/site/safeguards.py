"""Each function takes one safeguard out of a server, to show that the checker would notice."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

from django.db import connection
from django.db.models import QuerySet
from django.db.models.signals import post_save

from conversation_kit import chat
from conversation_kit.conf import Conf
from conversation_kit.db.managers import PrimaryQuerySet
from conversation_kit.models import Run, Tombstone, WaitingPrompt
from conversation_kit.runs import approvals, dispatch, handover, queue, retries, settle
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
    patch.object(settle, "holding", lambda holder: {}).start()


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
    patch.object(queue, "join", lambda request, stored: queue.Queued(request.run_id)).start()


def order():
    """Any waiting prompt may be the next."""

    def ready():
        free = WaitingPrompt.objects.filter(queue.untaken()).exclude(thread__runs__live=True)
        return free.order_by("-pk")

    patch.object(queue, "ready", ready).start()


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


SAFEGUARDS = {
    take_out.__name__: take_out
    for take_out in [
        *[journal, fencing, recovery, run_ids, decisions, tombstones, positions, primary],
        *[resuming, unknown_outcomes, finished_calls, attempts, sweep],
        *[waiting, order, transactions, post_ids, handovers],
    ]
}
