"""Stands in for onnxruntime-gpu on a Jetson, as `sitecustomize`: real ONNX Runtime computes, on the CPU.

It takes only the options that ONNX Runtime's TensorRT page lists, and like the real provider it builds its engine
in the first inference and names it without regard to the weights.
"""

import os
import sys
from pathlib import Path

TENSORRT = "TensorrtExecutionProvider"
FLAGS = {"trt_fp16_enable", "trt_int8_enable", "trt_engine_cache_enable", "trt_timing_cache_enable", "trt_dla_enable"}
PATHS = {"trt_engine_cache_path", "trt_timing_cache_path"}

if "boardfit_agent.worker" in sys.orig_argv:
    import onnxruntime as ort

    class Session(ort.InferenceSession):
        def __init__(self, model, options, providers):
            self.given = dict(provider for provider in providers if isinstance(provider, tuple)).get(TENSORRT)
            for key, value in (self.given or {}).items():
                assert value in ("True", "False") if key in FLAGS else key in PATHS and Path(value).is_dir(), key
            super().__init__(model, options, providers=["CPUExecutionProvider"])

        def get_providers(self):
            return [TENSORRT] * (self.given is not None) + super().get_providers()

        def run(self, *arguments):
            engine = Path(self.given["trt_engine_cache_path"], "graph.engine")
            if not engine.exists():
                engine.write_text("half")
                if Path(__file__).with_name("fail").exists():
                    os.abort()
                engine.write_text("whole")
            assert engine.read_text() == "whole"
            return super().run(*arguments)

    ort.InferenceSession = Session
    ort.__version__ = Path(__file__).with_name("version").read_text()
