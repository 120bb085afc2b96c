from pathlib import Path

import pytest

from tests.parts.server import running_board


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.devices)


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    """A board that this process, and any it starts, reaches as `board`."""
    with running_board(tmp_path_factory.mktemp("board")) as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        yield running
