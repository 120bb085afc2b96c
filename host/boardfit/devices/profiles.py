"""Finding a profile by its name or path, and folding in the one that it extends."""

import difflib
import os
from pathlib import Path
from typing import Any

from boardfit.spec.device import Hardware
from boardfit.spec.profile import Profile
from boardfit.spec.settings import parse, read_yaml
from boardfit_core.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and at the root of a checkout.
_SHIPPED = next(f for f in (_PACKAGE / "device_profiles", _PACKAGE.parents[1] / "device_profiles") if f.is_dir())
_MAX_EXTENDS = 16
_WHEREABOUTS = ("ssh", "address")


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def shipped() -> list[Profile]:
    return [load_profile(_SHIPPED / f"{name}.yaml") for name in shipped_names()]


def load_profile(source: str | Path | Profile, ssh: str | None = None, *, folder: Path = Path()) -> Profile:
    """`source` is a path from `folder`, or a shipped profile's name. `ssh` takes the place of where it says to go."""
    if isinstance(source, Profile):
        origin, values = source.name, source.model_dump()
    else:
        path = _find(str(source), folder)
        origin, values = str(path), _read(path, remote=ssh is not None, depth=0)
    if ssh is not None:
        values |= {"ssh": ssh, "address": None}
    return parse(Profile, values, origin=origin)


def suits(profile: Profile, hardware: Hardware) -> bool:
    """Whether figures from `hardware` may go under the profile's name."""
    return not profile.expects or any(entry.startswith(profile.expects.compatible) for entry in hardware.compatible)


def _find(name: str, folder: Path, *, but: Path | None = None) -> Path:
    """`but` lets a user's rk3588.yaml extend the shipped profile of the same name."""
    path = folder / Path(name).expanduser()
    if os.path.isfile(path) and not (but and path.samefile(but)):  # noqa: PTH113 - False for any name that is no path.
        return path
    stem = name.removesuffix(".yaml")
    if stem in shipped_names():
        return _SHIPPED / f"{stem}.yaml"
    own = [file.name for file in folder.glob("*.y*ml") if file.stem == name and file != but]
    close = own or difflib.get_close_matches(stem.lower(), shipped_names(), n=1)
    raise InputError(
        f"There is no device profile {name!r}.",
        cause=f"It is neither a file nor one of: {', '.join(shipped_names())}.",
        remedy=f"Did you mean `{close[0]}`?" if close else "`boardfit devices` describes them.",
    )


def _read(path: Path, *, remote: bool, depth: int) -> dict[str, Any]:
    values = read_yaml(path)
    extends = values.pop("extends", None)
    base: dict[str, Any] = {}
    if extends is not None:
        if depth > _MAX_EXTENDS:
            raise InputError(f"{path} extends itself, or over {_MAX_EXTENDS} profiles.", remedy="Check `extends`.")
        parent = _find(str(extends), path.parent, but=path)
        base = _read(parent, remote=remote or any(values.get(key) for key in _WHEREABOUTS), depth=depth + 1)
        base.pop("description", None)
    if any(key in values for key in _WHEREABOUTS):
        base |= dict.fromkeys(_WHEREABOUTS)
    if "providers" in values and isinstance(inherited := base.get("provider_options"), dict):
        base["provider_options"] = {
            name: given for name, given in inherited.items() if name in str(values["providers"])
        }

    # Paths are relative to the file that gives them. Links stay unresolved, since a venv's python is one.
    here = not remote and not (base | values).get("ssh")
    for key in ("token_file", "certificate", "python"):
        given = values.get(key)
        if isinstance(given, str) and (key != "python" or (here and "/" in given)):
            values[key] = str((path.parent / Path(given).expanduser()).absolute())
    return _merged(base, {"name": path.stem} | values)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = [key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict)]
    return base | changes | {key: _merged(base[key], changes[key]) for key in both}
