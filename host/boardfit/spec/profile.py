"""A device profile: where the agent is, and how it runs a model."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from boardfit.spec.recipes import Precision
from boardfit.spec.settings import Settings, UserPath
from boardfit_core import limits


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, bool | int | float) else value


Option = Annotated[str, BeforeValidator(_as_text)]
"""Runtimes take their options as text; users write numbers and booleans too."""


class Expectation(Settings):
    """The hardware that a board's profile may be used on."""

    name: str
    compatible: tuple[str, ...] = Field(min_length=1)
    """One of these must begin an entry of the device tree's `compatible` list."""


class Profile(Settings):
    name: str = "device"
    description: str = ""

    ssh: str | None = Field(default=None, min_length=1)
    address: str | None = Field(default=None, min_length=1)
    token_file: UserPath | None = None
    certificate: UserPath | None = None
    python: str | None = Field(default=None, min_length=1)
    """The interpreter that runs the agent, here or on the board."""
    expects: Expectation | None = None

    runtime: Literal["onnxruntime", "rknn"] = "onnxruntime"
    providers: tuple[str, ...] = Field(default=("CPUExecutionProvider",), min_length=1)
    """The first is where the model should run."""
    provider_options: dict[str, dict[str, Option]] = Field(default_factory=dict)
    runtime_options: dict[str, Option] = Field(default_factory=dict)
    threads: int | None = Field(default=None, ge=1, le=limits.MAX_THREADS)
    cores: tuple[NonNegativeInt, ...] = ()

    precisions: tuple[Precision, ...] = Field(default=("int8", "fp32"), min_length=1)
    channel_multiple: int = Field(default=8, ge=1, le=256)
    allow_fallback: tuple[str, ...] = ()
    """Patterns of node names or operators that `check` accepts on another provider."""

    build_minutes: float = Field(default=30, gt=0, le=limits.MAX_SECONDS / 60)
    inference_seconds: float = Field(default=120, gt=0, le=limits.MAX_SECONDS)
    memory_limit_mb: float | None = Field(default=None, gt=0, le=1e9)
    reconnect_seconds: float = Field(default=120, ge=0, le=3600)
    stall_seconds: float = Field(default=30, ge=1.5, le=3600)
    """A link with no heartbeat for this long counts as dropped."""

    @property
    def is_local(self) -> bool:
        return self.ssh is None and self.address is None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ssh and self.address:
            raise ValueError("Give `ssh` or `address`, not both.")
        if self.address and not self.token_file:
            raise ValueError("`address` needs `token_file`: a copy of the file `token` in the agent's home folder.")
        if self.runtime == "rknn" and self.providers != ("NPU",):
            raise ValueError("`runtime: rknn` needs `providers: [NPU]`. Start the profile with `extends: rk3588`.")
        if unlisted := [name for name in self.provider_options if name not in self.providers]:
            raise ValueError(f"`provider_options` names {unlisted[0]}, which is not among `providers`.")
        if self.threads and self.cores and self.threads > len(set(self.cores)):
            raise ValueError(f"`threads` is {self.threads}, more than the {len(set(self.cores))} listed in `cores`.")
        return self
