import json
from types import SimpleNamespace

import pytest

from tests.search.tiny import job, make_project, write_job


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="session")
def finished(project, cli):
    """One run of the command, for the tests that read what it printed and left."""
    file = write_job(project / "job.yaml", job(project, {"speedup": 3, "size_mb": 0.06}))
    done = cli("optimize", file, "--out", project / "run")
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((project / "run/result.json").read_text())
    return SimpleNamespace(job=file, folder=project / "run", done=done, result=result)
