"""What a task gives the loop: its batches, its loss, its distillation loss and its scorer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from boardfit.data.datasets import Batch, Dataset, Repeatable
from boardfit.models.batches import TorchBatch, tensors_in, to_tensors
from boardfit.scoring.classification import ClassificationScorer
from boardfit.scoring.scores import Scorer
from boardfit.spec.arrays import Arrays

_LEAST_PROBABILITY = 1e-6


class Task(ABC):
    name: str
    scorer: Scorer
    balances_classes = False
    feature_weight = 100.0
    """What distillation gives the features beside the outputs: they say far more of an image than a few logits do."""

    @abstractmethod
    def step(self, model: nn.Module, batch: TorchBatch) -> tuple[Any, Tensor | None]:
        """Run `model` once. Gives the outputs that `distillation_loss` takes, and the loss if there are labels."""

    @abstractmethod
    def distillation_loss(self, student_outputs: Any, teacher_outputs: Any, temperature: float) -> Tensor: ...

    @abstractmethod
    def pseudo_labels(self, outputs: Arrays) -> list[Any]:
        """A target for each sample, from the original's outputs, to score agreement where there are no labels."""

    def teach(self, teacher: nn.Module, batch: TorchBatch) -> Any:
        """The teacher's outputs for `distillation_loss`."""
        return teacher(*batch.inputs)

    def manifest(self) -> dict[str, Any]:
        """What a deployment needs to know to read the outputs."""
        return {}

    def to_torch(self, batch: Batch) -> TorchBatch:
        return TorchBatch(to_tensors(batch.inputs), to_tensors(batch.targets))

    def training_batches(self, dataset: Dataset, batch_size: int, seed: int) -> Iterator[TorchBatch]:
        """Endless, shuffled and augmented."""
        return map(self.to_torch, dataset.endless(batch_size, seed, balance=self.balances_classes))

    def batches(
        self, dataset: Dataset, size: int, *, limit: int | None = None, seed: int | None = None
    ) -> Repeatable[TorchBatch]:
        """`Dataset.batches` for PyTorch: not augmented, and the same at every reading."""
        batches = dataset.batches(size, limit=limit, seed=seed)
        return Repeatable(lambda: map(self.to_torch, batches), len(batches))


def softened_divergence(student: Tensor, teacher: Tensor, temperature: float, dim: int = -1) -> Tensor:
    """KL divergence along `dim` at each position (Hinton, Vinyals and Dean, 2015). One logit is a yes or no."""
    student, teacher = student.float() / temperature, teacher.float() / temperature
    if student.shape[dim] == 1:
        return binary_divergence(student, teacher).squeeze(dim) * temperature**2
    divergence = F.kl_div(student.log_softmax(dim), teacher.log_softmax(dim), reduction="none", log_target=True)
    return divergence.sum(dim) * temperature**2


def binary_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """KL divergence between the sigmoids of two sets of logits, value by value."""
    wanted = teacher.sigmoid()
    return wanted * (teacher - student) + F.softplus(student) - F.softplus(teacher)


class Classification(Task):
    """The model's first output holds a logit for each class, or one logit for the second of two classes."""

    name = "classification"

    def __init__(self, metric: str = "top1", *, probabilities: bool = False) -> None:
        """With `probabilities`, the model ends in a softmax or a sigmoid."""
        self.probabilities = probabilities
        self.scorer = self._classifier = ClassificationScorer(metric, threshold=0.5 if probabilities else 0.0)
        self.balances_classes = metric == "balanced_accuracy"

    def step(self, model: nn.Module, batch: TorchBatch) -> tuple[Tensor, Tensor | None]:
        logits = self._logits(model(*batch.inputs))
        if batch.targets is None:
            return logits, None
        if logits.shape[1] == 1:
            return logits, F.binary_cross_entropy_with_logits(logits[:, 0], batch.targets.flatten().float())
        return logits, F.cross_entropy(logits, batch.targets)

    def distillation_loss(self, student_outputs: Any, teacher_outputs: Any, temperature: float) -> Tensor:
        return softened_divergence(self._logits(student_outputs), self._logits(teacher_outputs), temperature).mean()

    def pseudo_labels(self, outputs: Arrays) -> list[Any]:
        return list(self._classifier.predict(outputs))

    def manifest(self) -> dict[str, Any]:
        return {"scores": "probabilities" if self.probabilities else "logits"}

    def _logits(self, outputs: Any) -> Tensor:
        first = tensors_in(outputs)[0]
        first = first.reshape(len(first), -1).float()
        if not self.probabilities:
            return first
        return first.logit(_LEAST_PROBABILITY) if first.shape[1] == 1 else (first + _LEAST_PROBABILITY**2).log()
