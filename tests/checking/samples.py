"""Results and baselines as values, for the tests that need no device."""

from boardfit.checking.baseline import Baseline
from boardfit.spec.fallback import CPU

HARDWARE = {"architecture": "aarch64", "cpu": "Cortex-A78AE", "gpu": "", "board": "", "compatible": ()}


def baseline(**changes):
    values = {
        "model": "detector.onnx",
        "sha256": "0" * 64,
        "precision": "fp16",
        "size_bytes": 1_000_000,
        "hardware": HARDWARE,
        "conditions": {"onnxruntime": "1.20.0", "threads": "1"},
        "provider": "CUDAExecutionProvider",
        "verdict": "partial",
        "fallen": [{"name": "tête/pick", "op": "Hardmax", "provider": CPU}],
        "in_float": [],
        "peak_memory_mb": 40.0,
        "p50_ms": 2.0,
        "looks_ms": [1.9, 2.0, 2.1],
    }
    return Baseline(**values | changes)
