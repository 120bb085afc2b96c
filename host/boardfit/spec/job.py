"""The job file: one model, its data, a device and the budgets."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from boardfit.spec.budget import Budget
from boardfit.spec.data import DataSpec
from boardfit.spec.export import ExportSettings
from boardfit.spec.model import MAX_SIDE, ModelSpec, TaskName
from boardfit.spec.profile import Profile
from boardfit.spec.pruning import PruningSettings
from boardfit.spec.quantization import QuantizationSettings
from boardfit.spec.settings import Settings, anchored
from boardfit.spec.training import DistillationSettings, SparsitySettings, TrainingSettings

Share = Annotated[float, Field(ge=0, lt=1)]


STOCK = ("mobilenetv3_large_100.ra_in1k", "mobilenetv2_100.ra_in1k", "mobilenetv3_small_100.lamb_in1k")
"""timm's names, from the most accurate."""


class SearchSettings(Settings):
    input_sizes: tuple[Annotated[int, Field(ge=16, le=MAX_SIDE)], ...] = Field(default=(), max_length=8)
    ratio: Share | None = None
    """Remove this share of the prunable channels, in place of searching for one."""
    step: Annotated[Share, Field(ge=0.01)] | None = None
    """Remove this share again and again, with a gentle fine-tuning each time."""
    students: tuple[ModelSpec, ...] = Field(default=(), max_length=8)
    """Other architectures, from the largest, to compete with the pruned model. `stock` lists pretrained ones."""
    trials: int | None = Field(default=None, ge=0, le=200)
    """Short trainings that tune the long one. Unless given, there are some only where `budget.minutes` is ample."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    remember: bool = True
    """Take the timings of shapes that an earlier run tried on this device."""

    @field_validator("students", mode="before")
    @classmethod
    def _name_students(cls, value: Any) -> Any:
        if value == "stock":
            value = [f"timm:{name}" for name in STOCK]
        if not isinstance(value, list | tuple):
            raise ValueError("write `stock`, or a list such as [timm:mobilenetv2_100].")
        return [each if isinstance(each, dict | ModelSpec) else {"source": each} for each in value]

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum((bool(self.input_sizes), self.ratio is not None, self.step is not None)) > 1:
            raise ValueError("`input_sizes`, `ratio` and `step` are different ways to search. Keep one.")
        return self


class Job(Settings):
    model: ModelSpec
    task: TaskName = None
    metric: str | None = None
    data: DataSpec
    device: str | Profile | None = None
    budget: Budget
    student: ModelSpec | None = None
    """Another architecture, to be distilled from the model and pruned in its place."""
    search: SearchSettings = SearchSettings()
    pruning: PruningSettings = PruningSettings()
    sparsity: SparsitySettings | None = None
    training: TrainingSettings = TrainingSettings()
    distillation: DistillationSettings = DistillationSettings()
    quantization: QuantizationSettings = QuantizationSettings()
    export: ExportSettings = ExportSettings()

    @field_validator("device", mode="plain")
    @classmethod
    def _find_profile(cls, value: Any, info: ValidationInfo) -> Any:
        """A profile beside the job file comes before a shipped one of that name."""
        if value is None or isinstance(value, Profile):
            return value
        if not isinstance(value, str | Path):
            raise ValueError("give the name of a shipped profile, such as cpu, or the path of your own.")
        beside = anchored(value, info)
        return str(beside if beside.is_file() or len(Path(value).parts) > 1 else value)

    @model_validator(mode="after")
    def _has_an_aim(self) -> Self:
        if not self.budget.limits_device and not self.budget.model_fields_set & {"accuracy_drop", "class_recall_drop"}:
            raise ValueError(
                "`budget` sets no limit. Add latency_ms, fps, speedup, size_mb, memory_mb or accuracy_drop."
            )
        if self.search.input_sizes and not self.budget.limits_device:
            raise ValueError("`search.input_sizes` needs a limit to fit. Add latency_ms, fps or speedup to `budget`.")
        searches = self.budget.limits_device and self.search.ratio is None and self.search.step is None
        for key in ("students", "trials"):
            if getattr(self.search, key) and not searches:
                raise ValueError(f"`search.{key}` needs a limit on the device to fit, and no `search.ratio` or `step`.")
        if self.student and self.search.students:
            raise ValueError("`student` takes the model's place, and `search.students` compete with it. Keep one.")
        return self

    @property
    def architectures(self) -> tuple[ModelSpec, ...]:
        """Those besides the model's own."""
        return (self.student,) if self.student else self.search.students

    @property
    def ranking(self) -> PruningSettings:
        """Sparsity training is there to rank by gamma, unless the job says otherwise."""
        if self.sparsity and "criterion" not in self.pruning.model_fields_set:
            return self.pruning.model_copy(update={"criterion": "gamma"})
        return self.pruning
