"""Turning a classifier that was pretrained on other images to the job's classes, without training its body."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from boardfit.models.batches import TorchBatch, to_arrays
from boardfit.models.tasks import Classification
from boardfit.spec.arrays import Runner
from boardfit.spec.events import progress

_DECAY = 1e-3


def transferred(
    model: nn.Module, batches: Iterable[TorchBatch], task: Classification, labeller: Runner
) -> nn.Module | None:
    """A copy whose last layer is a logistic regression on its features, or None if that layer is not linear.

    `labeller` stands in for missing labels.
    """
    model = copy.deepcopy(model).eval()
    first = next(iter(batches))
    with torch.no_grad():
        layers = _called(model, first)
        if norm := next((layer for layer, _ in layers if isinstance(layer, nn.BatchNorm2d)), None):
            # The job may scale its pixels otherwise than the pretraining did.
            seen = dict(layers)[norm]
            norm.running_var, norm.running_mean = torch.var_mean(seen, (0, 2, 3))
        head, features, labels = layers[-1][0], [], []
        if not isinstance(head, nn.Linear):
            return None
        with progress("Fitting the student's head"):
            for batch in batches:
                features.append(_called(model, batch)[-1][1].flatten(1))
                labels.append(_labels(batch, task, labeller))
    _regress(head, torch.cat(features), torch.cat(labels), task)
    return model


def _called(model: nn.Module, batch: TorchBatch) -> list[tuple[nn.Module, Tensor]]:
    """The first BatchNorm to run, and the last layer with weights, each with its input."""
    found: list[tuple[nn.Module, Tensor]] = []

    def note(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        del found[int(bool(found) and isinstance(found[0][0], nn.BatchNorm2d)) :]
        found.append((module, inputs[0]))

    weighted = [module for module in model.modules() if isinstance(getattr(module, "weight", None), Tensor)]
    hooks = [module.register_forward_pre_hook(note) for module in weighted]
    model(*batch.inputs)
    for hook in hooks:
        hook.remove()
    return found


def _labels(batch: TorchBatch, task: Classification, labeller: Runner) -> Tensor:
    if batch.targets is not None:
        return batch.targets
    (outputs,) = labeller([to_arrays(batch.inputs)])
    return torch.tensor(task.pseudo_labels(outputs))


def _regress(head: nn.Linear, features: Tensor, labels: Tensor, task: Classification) -> None:
    mean, scale = features.mean(0) * (head.bias is not None), features.std().clamp_min(1e-6)
    batch = TorchBatch(((features - mean) / scale,), labels)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        own = task.step(head, batch)[1]
        assert own is not None
        total = own + _DECAY * head.weight.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    optimizer.zero_grad()
    with torch.no_grad():
        head.weight.div_(scale)
        if head.bias is not None:
            head.bias.sub_(head.weight @ mean)
