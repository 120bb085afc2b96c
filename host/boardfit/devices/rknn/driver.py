"""Runs under the toolkit's Python, so it imports nothing of boardfit's.

It converts `model.onnx` in its working folder as `request.json` says, sends an empty message, and then answers each
batch of inputs with the simulator's outputs. Everything that the toolkit prints goes to the log.
"""

from __future__ import annotations

import ctypes
import io
import json
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np


def _checked(step: str, code: int) -> None:
    if code != 0:
        raise RuntimeError(f"{step} returned {code}")


def main(connection: Connection) -> None:
    from rknn.api import RKNN

    request = json.loads(Path("request.json").read_text(encoding="utf-8"))
    rknn = RKNN(verbose=True)  # The table of layers is printed only then.
    # A lower optimization level rounds more as ONNX Runtime does, but leaves each residual Add and ReLU a layer apart.
    _checked("config", rknn.config(target_platform=request["chip"]))
    _checked("load_onnx", rknn.load_onnx("model.onnx"))
    _checked("build", rknn.build(do_quantization=bool(request["dataset"]), dataset=request["dataset"]))
    _checked("export_rknn", rknn.export_rknn("model.rknn"))
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)
    connection.send_bytes(b"")

    started = False
    while message := connection.recv_bytes():
        if not started:
            _checked("init_runtime", rknn.init_runtime())
            started = True
        with np.load(io.BytesIO(message)) as stored:
            inputs = [stored[name] for name in stored.files]
        outputs = rknn.inference(inputs, data_format=["nchw"] * len(inputs))
        packed = io.BytesIO()
        np.savez(packed, *outputs)
        connection.send_bytes(packed.getvalue())


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
