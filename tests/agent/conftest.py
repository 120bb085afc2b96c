from contextlib import closing

import pytest

from boardfit import devices
from boardfit.spec import events
from tests.agent import graphs
from tests.agent.processes import Agent


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """One agent for all of a file's tests that do not kill it: each also shows that it outlived those before."""
    with Agent(tmp_path_factory.mktemp("agent")) as running:
        yield running


@pytest.fixture(scope="module")
def device(agent):
    with devices.connect(agent.profile()) as connected:
        yield connected


@pytest.fixture
def client(agent):
    with closing(agent.client()) as connected:
        yield connected


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return graphs.convolutions(tmp_path_factory.mktemp("models") / "small.onnx")


@pytest.fixture
def heard():
    seen = []
    with events.listening(seen.append):
        yield seen
