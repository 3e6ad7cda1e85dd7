"""A short storm, and proof that its checker notices a missing safeguard."""

import pytest

from .cluster import Cluster
from .storm import FAULTS, Storm

pytestmark = [pytest.mark.services, pytest.mark.timeout(400)]

#: For a safeguard: what the checker reports without it, and the turn and fault that show it.
NOTICED = {
    "journal": ("prompt lost", "ask", "kill"),
    "decisions": ("ran unapproved", "approve_twice", None),
    "positions": ("invalid stream", "reload", None),
    "recovery": ("stuck", "ask", "kill"),
    "run_ids": ("turn doubled", "resend_old", None),
    "tombstones": ("back from deletion", "ask", None),
    "resuming": ("not resumed", "ask", "kill"),
    "unknown_outcomes": ("tool ran twice", "use_slow_tool", "kill"),
    "finished_calls": ("tool ran twice", "use_tools", "kill"),
    "attempts": ("too many attempts", "meet_an_outage", None),
    "sweep": ("stuck", "walk_away", "kill"),
    "waiting": ("prompt lost", "queue_up", None),
    "order": ("out of order", "queue_up", None),
    "transactions": ("ran though rolled back", "submit", None),
    "post_ids": ("posts differ", "post", None),
    "handovers": ("answered during a handover", "take_over", None),
    "atomic": ("not exactly once", "stop_booking", None),
}


@pytest.mark.parametrize(("layer", "store"), [("pubsub", "column"), ("lossy-core", "files")])
async def test_nothing_is_lost(tmp_path, layer, store):
    with Cluster(tmp_path, layer=layer, store=store, lag=2) as cluster:
        report = await Storm(cluster, seed=1, runs=150, faults=len(FAULTS), clients=8).run()

    assert report.problems == []
    assert report.runs >= 150 and set(report.faults) == set(FAULTS)
    assert report.queued and report.submitted and report.cut and report.atomic_runs


@pytest.mark.parametrize("safeguard", NOTICED)
async def test_the_checker_notices_a_missing_safeguard(tmp_path, safeguard):
    noticed, turn, fault = NOTICED[safeguard]
    faults = {"kinds": [fault], "faults": 20} if fault else {"faults": 0}
    with Cluster(tmp_path, layer="pubsub", without=[safeguard]) as cluster:
        patience = 10 if noticed == "stuck" else 120
        load = {"runs": 200, "clients": 4, "turns": [turn], "patience": patience, **faults}
        report = await Storm(cluster, seed=1, seeking=noticed, **load).run()

    assert noticed in {kind for _, kind, _ in report.problems}
