"""Importing and calling the functions that a job names."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from boardfit.data.listings import some
from boardfit.spec.files import sha256
from boardfit.spec.model import names_a_file
from boardfit_core.errors import BoardfitError, InputError

_OWN_FOLDER = str(Path(__file__).parents[1])
_modules: dict[tuple[Path, str], ModuleType] = {}


@contextmanager
def blamed_on(what: str, remedy: str = "Mend that code, then run the same command again.") -> Iterator[None]:
    """Turn a failure in the user's code into a short error that gives its last line outside the libraries."""
    try:
        yield
    except (BoardfitError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith((_OWN_FOLDER, "<", sys.prefix, sys.base_prefix))
        ]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
        said = "\n".join(str(error).splitlines()[:4])
        raise InputError(
            f"{what} failed.", cause=f"{where}{type(error).__name__}: {said:.600}", remedy=remedy
        ) from error


def resolve(reference: str) -> Any:
    """The object that `FILE.py:NAME` or `PACKAGE.MODULE:NAME` names."""
    home, _, name = reference.rpartition(":")
    with blamed_on(f"Importing {home}"):
        module = _import_file(Path(home)) if names_a_file(reference) else importlib.import_module(home)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{home} has no `{name}`.", remedy=f"It defines: {some(own, 12) or 'nothing'}.")
    return getattr(module, name)


def code_digest(reference: Any) -> str:
    """Changes when the file that `reference` names does."""
    if isinstance(reference, str) and names_a_file(reference):
        file = Path(reference.rpartition(":")[0])
        return sha256(file) if file.is_file() else ""
    return ""


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path} does not exist.", remedy="Check the path. In a job file it is relative to that file.")
    key = (path, sha256(path))
    if key not in _modules:
        # Under its own name where that is free, since a pickled model finds its classes by that name.
        taken = path.stem in sys.modules or not path.stem.isidentifier() or _is_installed(path)
        name = f"job_{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}" if taken else path.stem
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        _modules[key] = module
    return _modules[key]


def _is_installed(path: Path) -> bool:
    spec = importlib.util.find_spec(path.stem)
    return spec is not None and spec.origin != str(path)
