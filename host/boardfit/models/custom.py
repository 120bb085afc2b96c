"""A task of the user's own."""

from abc import abstractmethod
from operator import itemgetter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from boardfit.models.batches import TorchBatch, tensors_in, to_arrays, to_tensors
from boardfit.models.tasks import Task
from boardfit.models.user_code import blamed_on
from boardfit.scoring.custom import MeasuredScorer
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError


class CustomTask(Task):
    """Subclass it, and write `loss` and `measure`.

    `outputs` always have the form that the model gives them, as a tensor, a tuple or a dict, even when they come
    from an ONNX file on a device. `targets` are the loader's.
    """

    name = "custom"
    metric = "score"
    higher_is_better = True

    @abstractmethod
    def loss(self, outputs: Any, targets: Any) -> Tensor: ...

    @abstractmethod
    def measure(self, outputs: Any, targets: Any) -> Tensor:
        """A row for each sample: its own score, or the counts that `summarise` needs."""

    def summarise(self, mean: Tensor) -> float:
        """The metric, from the mean of those rows over all samples."""
        return float(mean.mean())

    def label(self, outputs: Any) -> Any:
        """The targets that the outputs claim. Needed only to score agreement on images without labels."""
        raise InputError(
            f"The data has no labels, and {type(self).__name__} cannot make any from the original's outputs.",
            remedy="Give labelled data, or write its `label(outputs)` method.",
        )

    def distillation_loss(self, student_outputs: Any, teacher_outputs: Any, temperature: float) -> Tensor:
        """The squared error of each floating-point output, as a share of the teacher's variance."""
        pairs = zip(tensors_in(student_outputs), tensors_in(teacher_outputs), strict=False)
        floats = [(ours.float(), theirs.float()) for ours, theirs in pairs if theirs.is_floating_point()]
        errors = [F.mse_loss(ours, theirs) / theirs.var(correction=0).clamp(min=1e-6) for ours, theirs in floats]
        return torch.stack(errors).mean()

    def bind(self, outputs: Any) -> None:
        """Learn the form of the model's outputs from one example of them."""
        self._form = outputs
        self.scorer = MeasuredScorer(self.metric, self.higher_is_better, self._measure, self._summarise)

    def step(self, model: nn.Module, batch: TorchBatch) -> tuple[Any, Tensor | None]:
        outputs = pytree.tree_map_only(Tensor, _full_precision, model(*batch.inputs))
        if batch.targets is None:
            return outputs, None
        with blamed_on(f"{type(self).__name__}.loss"):
            return outputs, self.loss(outputs, batch.targets).mean()

    def pseudo_labels(self, outputs: Arrays) -> list[Any]:
        with blamed_on(f"{type(self).__name__}.label"):
            targets = to_arrays(self.label(self._in_form(outputs)))
            return [pytree.tree_map(itemgetter(index), targets) for index in range(len(outputs[0]))]

    def _in_form(self, outputs: Arrays) -> Any:
        tensors = (_full_precision(torch.tensor(output)) for output in outputs)
        return pytree.tree_map_only(Tensor, lambda _: next(tensors), self._form)

    def _measure(self, outputs: Arrays, targets: Any) -> np.ndarray:
        with blamed_on(f"{type(self).__name__}.measure"):
            rows = np.asarray(to_arrays(self.measure(self._in_form(outputs), to_tensors(targets))))
        if rows.shape[:1] != outputs[0].shape[:1]:
            raise InputError(
                f"{type(self).__name__}.measure gave the shape {list(rows.shape)} for a batch of {len(outputs[0])}.",
                remedy="Give a row for each sample. They are averaged for you, and the interval is made from them.",
            )
        return rows

    def _summarise(self, mean: np.ndarray) -> float:
        with blamed_on(f"{type(self).__name__}.summarise"):
            return float(self.summarise(torch.from_numpy(mean)))


def _full_precision(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
