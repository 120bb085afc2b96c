"""ONNX Runtime's own quantizer, at the settings that suit the device's CPU."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, QuantType, quantize_static
from onnxruntime.quantization.shape_inference import quant_pre_process

from boardfit import graphs
from boardfit.graphs.batching import pieces_of
from boardfit.spec.arrays import Arrays
from boardfit.spec.recipes import Recipe

METHODS = {"minmax": CalibrationMethod.MinMax, "percentile": CalibrationMethod.Percentile}


class Reader(CalibrationDataReader):
    def __init__(self, path: Path, batches: Iterable[Arrays]) -> None:
        names = [port.name for port in graphs.inspect(path).inputs]
        self._feeds = (dict(zip(names, piece, strict=True)) for batch in batches for piece in pieces_of(1, batch))

    def get_next(self) -> dict | None:
        return next(self._feeds, None)


def quantize(path: Path, dest: Path, recipe: Recipe, batches: Iterable[Arrays], method: str = "minmax") -> None:
    """Weights per channel, with the activation type and the weight range that this CPU's fastest kernels take."""
    logging.getLogger().setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        prepared = Path(folder, "prepared.onnx")
        quant_pre_process(path, prepared, skip_symbolic_shape=True)
        quantize_static(
            prepared,
            dest,
            Reader(path, batches),
            per_channel=True,
            reduce_range=recipe.weight_bits == 7,
            activation_type=QuantType.QInt8 if recipe.signed_activations else QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            calibrate_method=METHODS[method],
        )
