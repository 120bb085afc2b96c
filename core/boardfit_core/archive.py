"""The agent as one zip file, which any Python from 3.8 can run."""

from __future__ import annotations

import hashlib
import io
import zipfile
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("boardfit_agent", "boardfit_core")
_MAIN = b"from boardfit_agent.__main__ import main\n\nmain()\n"


def _folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


@lru_cache(maxsize=None)
def contents() -> bytes:
    """The zip, byte for byte the same for the same source. An agent that runs from one gives that one."""
    if _folder("boardfit_core").parent.is_file():
        return _folder("boardfit_core").parent.read_bytes()
    sources = {"__main__.py": _MAIN}
    for folder in map(_folder, _PACKAGES):
        for path in [*folder.rglob("*.py"), *folder.rglob("*.binpb")]:
            sources[path.relative_to(folder.parent).as_posix()] = path.read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(sources):
            archive.writestr(zipfile.ZipInfo(name), sources[name])
    return buffer.getvalue()


def build() -> str:
    """Names this version of the agent."""
    return hashlib.sha256(contents()).hexdigest()[:16]
