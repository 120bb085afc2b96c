"""One file per runtime, named as profiles name it. Each ends with `RUNTIME = ItsClass`."""

from __future__ import annotations

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

from boardfit_core.errors import InputError

if TYPE_CHECKING:
    from boardfit_agent.runtimes.base import Runtime


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name != "base")


def find(name: str) -> type[Runtime]:
    if name not in names():
        raise InputError(f"The agent has no runtime named {name[:40]!r}.", remedy=f"Use one of: {', '.join(names())}.")
    return import_module(f"{__name__}.{name}").RUNTIME
