"""Making another build of the agent, as an older boardfit would have sent."""

import io
import zipfile
from contextlib import contextmanager
from unittest.mock import patch

from boardfit_core import archive


@contextmanager
def another_build():
    """Within this, the host's agent is a different one. Yields its name."""
    changed = io.BytesIO(archive.contents())
    with zipfile.ZipFile(changed, "a") as agent:
        agent.writestr("boardfit_agent/since_removed.py", "")
    with patch.object(archive, "contents", changed.getvalue):
        yield archive.build()
