"""A short storm, and proof that its checker notices a missing safeguard."""

import pytest

from .cluster import Cluster
from .storm import FAULTS, Storm

pytestmark = [pytest.mark.services, pytest.mark.timeout(600)]


@pytest.mark.parametrize(("layer", "store"), [("pubsub", "column"), ("lossy-core", "files")])
async def test_nothing_is_lost(tmp_path, layer, store):
    with Cluster(tmp_path, layer=layer, store=store, lag=2) as cluster:
        report = await Storm(cluster, seed=1, runs=150, faults=len(FAULTS)).run()

    assert report.problems == []
    assert report.runs >= 150 and set(report.faults) == set(FAULTS)


@pytest.mark.parametrize(
    ("safeguard", "noticed"),
    [("journal", "prompt lost"), ("decisions", "ran unapproved"), ("positions", "invalid stream")],
)
async def test_the_checker_notices_a_missing_safeguard(tmp_path, safeguard, noticed):
    with Cluster(tmp_path, layer="pubsub", without=[safeguard]) as cluster:
        storm = Storm(cluster, seed=1, runs=100, faults=2, kinds=["kill"], patience=20)
        report = await storm.run()

    assert noticed in {kind for _, kind, _ in report.problems}
