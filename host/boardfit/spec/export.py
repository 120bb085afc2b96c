"""The job's `export:` section."""

from typing import Annotated

from pydantic import AfterValidator, Field

from boardfit.spec.model import anchored_code
from boardfit.spec.settings import Settings

LOWEST_OPSET = 13
"""The first with per-channel QuantizeLinear."""


Function = Annotated[str, AfterValidator(anchored_code)]


class ExportSettings(Settings):
    opset: int | None = Field(default=None, ge=LOWEST_OPSET, strict=True)
    """Chosen from the device unless given."""
    dynamic_batch: bool = False
    tolerance: float = Field(default=1e-3, gt=0, le=1e-2)
    """How far any element of the file's outputs may be from PyTorch's, as a share of its size."""
    replace: dict[str, Function] = Field(default_factory=dict)
    """For modules whose name or class matches the key, a function from the module to one that exports."""
    forward: Function | None = None
    """A function `(model, *inputs)` that returns tensors, exported in place of the model's own forward."""
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
