from pathlib import Path

import pytest
import yaml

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


@pytest.fixture
def profile_for(tmp_path, monkeypatch):
    """Writes the profile of `board` with a part as its interpreter. That part's wheels stand in for the index."""

    def write(part, extends="cpu", **settings):
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", part.path("wheels").as_uri())
        path = tmp_path / f"{part.name}.yaml"
        path.write_text(yaml.safe_dump({"extends": extends, "ssh": "board", "python": str(part.python), **settings}))
        return path

    return write
