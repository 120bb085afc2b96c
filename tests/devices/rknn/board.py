"""A real agent on this machine, with the fake RKNNLite in place of Rockchip's."""

import json
import os
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from boardfit.spec.files import sha256
from boardfit.spec.profile import Profile

TABLE = r"""
                              Network Layer Information Table
ID OpType DataType Target InputShape OutputShape Cycles(DDR/NPU/Total) Time(us) MacUsage(%) WorkLoad(0/1/2) FullName
1  InputOperator  FLOAT16 CPU \ (1,3,8,12) 0/0/0 10 \ 0.0%/0.0%/0.0% 0 InputOperator:input
2  ConvRelu FLOAT16 NPU (1,3,8,12),(8,3,3,3) (1,8,8,12) 406/3456/3456 COLD300 0.14/0.00/0.00 100.0%/0.0%/0.0% 3 Conv:stem/Conv
3  Sin FLOAT16 CPU (1,8,8,12) (1,8,8,12) 0/0/0 600 \ 0.0%/0.0%/0.0% 6 Sin:body.0.act/Sin
4  ConvRelu FLOAT16 NPU (1,8,8,12),(8,8,3,3) (1,8,8,12) 525/768/768 100 0.14/0.00/0.00 100.0%/0.0%/0.0% 6 Conv:head/Conv
5  OutputOperator FLOAT16 CPU (1,8,8,12) \ 0/0/0 10 \ 0.0%/0.0%/0.0% 6 OutputOperator:output
Total Operator Elapsed Per Frame Time(us): 1020
"""  # noqa: E501


@dataclass
class Board:
    folder: Path

    @classmethod
    def set_up(cls, folder, monkeypatch):
        for name in ("rknnlite", "sources"):
            (folder / name).mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("fake_rknnlite.py"), folder / "rknnlite" / "api.py")
        monkeypatch.setenv("FAKE_RK3588", str(folder))
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        board = cls(folder)
        board.install_library("2.5.0")
        return board

    def profile(self, **settings):
        """The shipped profile, but for the device tree and the cores that it expects."""
        return Profile(name="rock", runtime="rknn", providers=("NPU",), precisions=("int8", "fp16"), **settings)

    def install_library(self, version):
        (self.folder / "librknnrt.so").write_bytes(b"\x7fELF\0librknnrt version: %b (abc@2025)\0" % version.encode())

    def computes(self, rknn, onnx):
        shutil.copy(onnx, self.folder / "sources" / sha256(rknn))

    def masks(self):
        return [json.loads(line)[1] for line in (self.folder / "calls").read_text().splitlines()]


def rknn_bytes(version="2.5.0", chip="rk3588", shape=(1, 3, 8, 12), quantized=False, **notes):
    """A file laid out as the toolkit's are, with no program in it. tests/parts reads real ones."""
    literal = repr({"attrs": {"input": {"layout": "nchw", "dtype": "float32", **notes}}}).encode()
    graph = bytes(100) + struct.pack("<I", len(literal)) + literal + bytes(7)
    tensor = {"tensor_id": 0, "url": "input", "size": shape, "dtype": {"qnt_method": "layer" if quantized else ""}}
    link = {"left": "input", "left_tensor_id": 0, "right_tensor_id": 0}
    description = json.dumps({"version": version, "target_platform": [chip], "norm_tensor": [tensor], "graph": [link]})
    start = struct.pack("<8sQQ40x", b"RKNN", 6, len(graph))
    return start + graph + struct.pack("<Q", len(description)) + description.encode()
