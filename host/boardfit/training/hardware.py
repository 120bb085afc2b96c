"""Where training runs, and in what precision."""

import torch

from boardfit.spec.training import TrainingSettings
from boardfit_core.errors import InputError


def training_device(settings: TrainingSettings) -> torch.device:
    if settings.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(settings.device)
    absent_gpu = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if absent_gpu or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise InputError(
            f"`training.device` is {settings.device}, which PyTorch does not find on this machine.",
            remedy="Set it to `auto`, or install the PyTorch build and the driver for that GPU.",
        )
    return device


def compute_dtype(device: torch.device, settings: TrainingSettings) -> torch.dtype:
    """A 16-bit type where the hardware multiplies it natively. Emulated, it is slower than FP32."""
    if not settings.mixed_precision:
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
