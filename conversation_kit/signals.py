"""Signals for a thread's life cycle, each sent after its change is committed.

Receivers may use the ORM. An error in one is logged and affects nothing else.
"""

from django.dispatch import Signal

#: Arguments: ``run``, ``thread_id``.
run_started = Signal()

#: Arguments: ``run``, ``thread_id``. Sent for every ending; see ``run.status``.
run_finished = Signal()

#: Arguments: ``thread_id``, ``run_id``, ``refusal``. Sent when a request is not accepted.
run_refused = Signal()

#: Arguments: ``thread_id``, ``state``, ``by`` (who took it over, or ``None``).
handover_changed = Signal()

#: Arguments: ``thread_id``, ``text``. The owner wrote while the thread was handed over.
message_received = Signal()

#: Arguments: ``thread_id``, ``user``, ``via``. Sent just before someone is given its words.
thread_read = Signal()

#: Arguments: ``thread_id``.
thread_deleted = Signal()
