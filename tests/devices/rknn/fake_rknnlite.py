"""RKNNLite for a machine with no NPU, as strict as rknn-toolkit-lite2 2.5.0's `rknn_lite.py`.

The signatures, the order that calls must come in, and -1 or None for failure are that file's. The log lines are those
of librknnrt. The NPU's arithmetic is ONNX Runtime's, on the ONNX file that the board's `sources` folder holds for the
model. It runs inside the agent's worker, as `rknnlite.api`.
"""

import hashlib
import json
import os
import re
import threading
from pathlib import Path

import numpy as np
import onnxruntime

from boardfit_agent.runtimes import rknn

BOARD = Path(os.environ["FAKE_RK3588"])
rknn.LIBRARY = BOARD / "librknnrt.so"


def _log(level, text):
    os.write(1, f"{level} RKNN: [10:00:00.000] {text}\n".encode())


def _note(*event):
    with (BOARD / "calls").open("a") as file:
        file.write(json.dumps(event) + "\n")


def _major(pattern, content):
    return int(re.search(pattern, content).group(1))


class RKNNLite:
    NPU_CORE_AUTO, NPU_CORE_0, NPU_CORE_1, NPU_CORE_2, NPU_CORE_0_1, NPU_CORE_0_1_2 = 0, 1, 2, 4, 3, 7
    NPU_CORE_ALL = 0xFFFF

    def __init__(self, verbose=False, verbose_file=None):
        self._data = self._session = None
        self._busy = threading.Lock()
        self._runs = 0

    def load_rknn(self, path, key_path=None):
        if not Path(path).exists():
            return -1
        self._data = Path(path).read_bytes()
        return 0

    def init_runtime(self, target=None, device_id=None, async_mode=False, core_mask=0):
        if self._data is None or target is not None or core_mask not in (0, 1, 2, 3, 4, 7, 0xFFFF):
            return -1
        if _major(rb'"version": ?"(\d+)', self._data) > _major(rb"version: (\d+)", rknn.LIBRARY.read_bytes()):
            _log("E", "Invalid RKNN model version 6")
            _log("E", "rknn_init, load model failed!")
            return -1
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        source = BOARD / "sources" / hashlib.sha256(self._data).hexdigest()
        self._session = onnxruntime.InferenceSession(source.read_bytes(), options)
        _note("init_runtime", core_mask)
        return 0

    def inference(self, inputs, data_type=None, data_format=None, inputs_pass_through=None, get_frame_id=False):
        if self._session is None or not self._busy.acquire(blocking=False):
            _log("E", "the context is released, or in use by another thread")
            return None
        try:
            return self._run(inputs, data_format)
        finally:
            self._busy.release()

    def _run(self, inputs, data_format):
        ports = self._session.get_inputs()
        if not isinstance(inputs, list) or len(inputs) != len(ports) or data_format not in (None, "nhwc"):
            return None
        feeds = {}
        for port, array in zip(ports, inputs, strict=True):
            if not isinstance(array, np.ndarray) or not array.flags.c_contiguous:
                return None
            feeds[port.name] = (array.transpose(0, 3, 1, 2) if array.ndim == 4 else array).astype(np.float32)
            if list(feeds[port.name].shape[1:]) != port.shape[1:]:
                _log("E", "rknn_inputs_set, param input size does not match the model's")
                return None
        if (BOARD / "broken").exists():
            _log("E", "failed to submit!, op id: 1, op name: Conv:stem/Conv, flags: 0x5")
            return None
        self._runs += 1
        if int(os.environ.get("RKNN_LOG_LEVEL", 0)) >= 4 and (BOARD / "table").exists():
            for line in (BOARD / "table").read_text().replace("COLD", "9000" if self._runs == 1 else "0").splitlines():
                _log("D", line)
        return self._session.run(None, feeds)

    def release(self):
        self._session = None
