"""The `model` section of a job, and how a job names the user's own code."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue, PlainSerializer, ValidationInfo

from boardfit.spec.settings import Settings, UserPath, anchored

MAX_SIDE = 8192

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


def names_a_file(reference: str) -> bool:
    """Whether `reference` has the form `FILE.py:NAME`."""
    file, _, name = reference.rpartition(":")
    return file.endswith(".py") and name.isidentifier()


def anchored_code(value: Any, info: ValidationInfo) -> Any:
    """`FILE.py:NAME` with its file anchored. Anything else is left as it is."""
    if isinstance(value, str) and names_a_file(value):
        file, _, name = value.rpartition(":")
        return f"{anchored(file, info)}:{name}"
    return value


def described(value: Any) -> str:
    """What a stored job shows of a value, which from Python can be any object."""
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        return str(value)
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _source(value: Any, info: ValidationInfo) -> Any:
    if callable(value):
        return value
    if not isinstance(value, str) or not all(value.partition(":")):
        raise ValueError("write it as FILE.py:FUNCTION, timm:NAME, torchvision:NAME or ultralytics:FILE.pt.")
    if value.startswith("ultralytics:"):
        return f"ultralytics:{anchored(value.removeprefix('ultralytics:'), info)}"
    return anchored_code(value, info)


def _task(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str) and value not in ("classification", "detection") and ":" not in value:
        raise ValueError(f"`{value}` is not a task. Write classification, detection or FILE.py:CLASS.")
    return anchored_code(value, info)


TaskName = Annotated[Any, AfterValidator(_task), PlainSerializer(described, when_used="json-unless-none")]
"""`classification`, `detection`, `FILE.py:CLASS`, or from Python the task itself."""


class ModelSpec(Settings):
    source: Annotated[Any, AfterValidator(_source), PlainSerializer(described, when_used="json")]
    """`FILE.py:FUNCTION`, `PACKAGE.MODULE:FUNCTION`, `timm:NAME`, `torchvision:NAME` or `ultralytics:FILE.pt`.

    From Python it can be the module itself, or a function that returns it.
    """

    weights: UserPath | None = None
    weights_key: str | None = None
    """Which entry of the checkpoint holds the weights, where it has several sets."""

    input: tuple[Side, Side, Side] | None = None
    """Channels, height and width. Unless given, the model's own configuration or the user's loader says."""

    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the function that builds the model."""

    trust_pickle: bool = False
    """Consent to unpickle a checkpoint, which runs whatever code it holds."""

    @property
    def is_from_library(self) -> bool:
        return str(self.source).startswith(("timm:", "torchvision:"))

    @property
    def is_pretrained(self) -> bool:
        """Whether its weights are the library's own."""
        return self.is_from_library and self.weights is None
