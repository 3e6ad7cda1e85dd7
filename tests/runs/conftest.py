import pytest

from tests.faults.site.agent import Gate, agent


@pytest.fixture
def gate(tmp_path, use_agent):
    use_agent(agent)
    return Gate(tmp_path / "gate")
