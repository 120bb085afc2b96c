"""What a model is timed on: seeded noise, arrays from the caller, or the user's files."""

import math
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boardfit.graphs import Port
from boardfit.graphs.summary import noise_for
from boardfit.spec.arrays import Arrays
from boardfit_core import limits
from boardfit_core.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]

MAX_SETS = 16
_MAX_SETS_BYTES = 64_000_000


def input_sets(ports: Sequence[Port], shapes: Shapes, given: Arrays | None) -> list[Arrays]:
    """The inputs of one inference each. `given` may hold many samples, which timing then cycles through."""
    stated = _stated(ports, shapes)
    if given is None:
        generator = np.random.default_rng(0)
        return [tuple(noise_for(port, stated.get(port.name), generator) for port in ports)]
    given = typed(ports, given)
    if not given or not _is_batched(ports[0]) or given[0].ndim != len(ports[0].shape):
        sets = [given]
    elif not given[0].size:
        raise InputError("The inputs given hold no samples.")
    else:
        first = stated.get(ports[0].name, ports[0].shape)[0]
        size = first if isinstance(first, int) else 1
        set_bytes = sum(array.nbytes for array in given) * size / len(given[0])
        count = max(1, min(MAX_SETS, len(given[0]) // size, int(_MAX_SETS_BYTES / set_bytes)))
        sets = [_rows(ports, given, index * size, size) for index in range(count)]
    for port, array in zip(ports, sets[0], strict=True):
        _check_shape(port, array.shape, "The data")
    return sets


def batch_of(ports: Sequence[Port], inputs: Arrays) -> int:
    return len(inputs[0]) if inputs and _is_batched(ports[0]) else 1


def fixed_batch(ports: Sequence[Port]) -> int | None:
    first = ports[0].shape[0] if ports and _is_batched(ports[0]) else None
    return first if isinstance(first, int) else None


def rebatched(ports: Sequence[Port], inputs: Arrays, size: int) -> Arrays:
    if size != batch_of(ports, inputs) and not (ports and _is_batched(ports[0]) and fixed_batch(ports) is None):
        raise InputError(
            f"The model takes batches of {batch_of(ports, inputs)} only, not {size}.",
            remedy="Export it with a dynamic batch, or measure several streams instead.",
        )
    limits.check_batch(sum(array.nbytes for array in inputs) * size / batch_of(ports, inputs))
    return _rows(ports, inputs, 0, size) if size != batch_of(ports, inputs) else inputs


def typed(ports: Sequence[Port], arrays: Arrays) -> Arrays:
    """Numbers take the width that the model wants. Other changes of type are the caller's mistake."""
    if not isinstance(arrays, tuple | list):
        arrays = (arrays,)
    if len(arrays) != len(ports):
        names = ", ".join(port.name for port in ports)
        raise InputError(f"{len(arrays)} inputs were given, and the model takes {len(ports)}: {names}.")
    converted = []
    for port, array in zip(ports, map(np.asarray, arrays), strict=True):
        if array.dtype.name == port.dtype or port.dtype == "object":
            converted.append(array)
        elif port.dtype and array.dtype.kind == np.dtype(port.dtype).kind:
            converted.append(array.astype(port.dtype))
        else:
            raise InputError(f"The input {port.name} takes {port.dtype or 'no tensor'}, and was given {array.dtype}.")
    return tuple(converted)


def inputs_from(
    path: Path,
    ports: Sequence[Port],
    *,
    shapes: Shapes | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Arrays:
    """Real inputs: a folder of images, a .npy file, or a .npz file with an array under each input's name."""
    if path.is_dir():
        return next(iter(_images(path, ports, _stated(ports, shapes or {}), {"mean": mean, "std": std})))
    remedy = "Give a folder of images, or numbers saved with `numpy.save` or `numpy.savez`."
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return (loaded,)
        with loaded:
            names = [port.name for port in ports]
            in_order = [f"arr_{index}" for index in range(len(ports))]
            for keys in (names, in_order, loaded.files if len(loaded.files) == len(ports) == 1 else names):
                if set(keys) <= set(loaded.files):
                    return tuple(loaded[key] for key in keys)
            raise InputError(f"{path} holds {', '.join(loaded.files)}, and the model takes {', '.join(names)}.")
    except OSError as error:
        raise InputError(f"{path} could not be read.", cause=error.strerror or "", remedy=remedy) from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} does not hold plain NumPy arrays.", remedy=remedy) from error


def batches_from(
    path: Path, ports: Sequence[Port], shapes: Shapes, preprocessing: Mapping[str, Any]
) -> Iterable[Arrays]:
    """All that `path` holds, where `inputs_from` gives the first few images. It can be read again."""
    if path.is_dir():
        return _images(path, ports, _stated(ports, shapes), preprocessing, whole=True)
    return [typed(ports, inputs_from(path, ports))]


def _images(
    folder: Path, ports: Sequence[Port], stated: Shapes, preprocessing: Mapping[str, Any], *, whole: bool = False
) -> Iterable[Arrays]:
    from boardfit.data import Repeatable, image_folder
    from boardfit.spec.data import Preprocess
    from boardfit.spec.settings import parse

    shape = stated.get(ports[0].name, ports[0].shape) if len(ports) == 1 else ()
    channels_last = len(shape) == 4 and shape[1] not in (1, 3)
    sizes = (shape[3], *shape[1:3]) if channels_last else shape[-3:]
    if len(shape) not in (3, 4) or sizes[0] not in (1, 3):
        takes = ", ".join(f"{port.name} {list(port.shape)}" for port in ports)
        raise InputError(f"Images cannot feed a model that takes {takes}.", remedy="Give its inputs in a .npz file.")
    if not all(isinstance(size, int) for size in sizes):
        raise InputError(f"The input {ports[0].name} has a dynamic size.", remedy="Say which to use with --shape.")
    raw = ports[0].dtype == "uint8"
    values = dict(zip(("channels", "height", "width"), sizes, strict=True))
    scaling = (
        {"mean": (0.0,), "std": (1 / 255,)} if raw else {"mean": (0.449,), "std": (0.226,)} if sizes[0] == 1 else {}
    )
    scaling |= {name: given for name, given in preprocessing.items() if given}
    images = image_folder(folder, parse(Preprocess, values | scaling, origin="The preprocessing"))
    batches = images.inputs(MAX_SETS if len(shape) == 4 else 1, limit=None if whole else MAX_SETS)

    def as_taken(batch: Arrays) -> Arrays:
        pixels = batch[0].round().astype(np.uint8) if raw else batch[0]
        return (pixels.transpose(0, 2, 3, 1) if channels_last else pixels if len(shape) == 4 else pixels[0],)

    return Repeatable(lambda: map(as_taken, batches), len(batches))


def _is_batched(port: Port) -> bool:
    """A lone vector has no batch axis, and neither has the colour image that some detectors take."""
    return len(port.shape) > 1 and not (len(port.shape) == 3 and port.shape[0] == 3)


def _rows(ports: Sequence[Port], arrays: Arrays, start: int, count: int) -> Arrays:
    """From those inputs that have a row for each sample, going round again where there are too few."""
    samples = len(arrays[0])
    rows = np.arange(start, start + count) % samples
    return tuple(
        array[rows] if array.shape[:1] == (samples,) and _shares_batch(port, ports[0]) else array
        for port, array in zip(ports, arrays, strict=True)
    )


def _shares_batch(port: Port, first: Port) -> bool:
    return bool(port.shape) and (port.shape[0] == first.shape[0] or isinstance(port.shape[0], str))


def _stated(ports: Sequence[Port], shapes: Shapes) -> dict[str, tuple[int, ...]]:
    by_name = {port.name: port for port in ports} | ({"": ports[0]} if len(ports) == 1 else {})
    for name, shape in shapes.items():
        if name not in by_name:
            raise InputError(
                f"The model has no input {name!r}."
                if name
                else "The model has several inputs, so a shape needs a name.",
                remedy=f"Write it as NAME=1x3x224x224, for one of: {', '.join(port.name for port in ports)}.",
            )
        _check_shape(by_name[name], shape, "The shape given")
        limits.check_batch(math.prod(shape) * np.dtype(by_name[name].dtype or "uint8").itemsize)
    return {by_name[name].name: shape for name, shape in shapes.items()}


def _check_shape(port: Port, shape: tuple[int, ...], what: str) -> None:
    """A port with no axes is a scalar or of unknown rank, which the file's summary does not tell apart."""
    pairs = zip(port.shape, shape, strict=False)
    if port.shape and (len(shape) != len(port.shape) or any(isinstance(a, int) and a != b for a, b in pairs)):
        raise InputError(f"{what} for {port.name} is {list(shape)}, and the model takes {list(port.shape)}.")
