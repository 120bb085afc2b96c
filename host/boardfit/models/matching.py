"""Choosing a job's task, and checking that its model and its data are both fit for it."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from boardfit.data.listings import some
from boardfit.data.sources import Sources
from boardfit.models.batches import tensors_in
from boardfit.models.custom import CustomTask
from boardfit.models.detection import Detection, with_classes
from boardfit.models.detectors import Detector
from boardfit.models.tasks import Classification, Task
from boardfit.models.user_code import blamed_on, resolve
from boardfit.scoring.custom import AgreementScorer
from boardfit.scoring.decoding import Decoding
from boardfit.spec.model import described
from boardfit_core.errors import InputError

Example = tuple[Tensor, ...]
Chosen = tuple[Task, tuple[str, ...]]


def choose_task(task: Any, metric: str | None, model: nn.Module, example: Example, files: Sources) -> Chosen:
    """The task, and the names of the model's classes."""
    is_detector = isinstance(model, Detector)
    if task is None:
        task = "detection" if is_detector or files.has_boxes else "classification"
    if task == "detection" and not is_detector:
        raise InputError(
            f"The job is one of detection, but {type(model).__name__} is not a detector that boardfit knows.",
            remedy="Use torchvision's Faster R-CNN, RetinaNet, FCOS or SSD, or Ultralytics YOLO. "
            "For another, subclass boardfit.Detector.",
        )
    if task != "detection" and (is_detector or files.has_boxes):
        raise InputError(
            f"The task is {described(task)}, but {'the model is a detector' if is_detector else 'the data has boxes'}.",
            remedy="Write `task: detection`.",
        )
    if isinstance(model, Detector):
        return _detection(metric, model, example, files)
    if task == "classification":
        return _classification(metric, model, example, files)
    return _custom(task, metric, _outputs(model, example)), files.classes


def resized_task(task: Task, model: nn.Module, example: Example) -> Task:
    """`task` for inputs of the example's size, which the model is shown to take."""
    if not isinstance(task, Detection) or not isinstance(model, Detector):
        _outputs(model, example)
        return task
    decoding = replace(_decoding(model, example[0]), class_columns=task.decoding.class_columns)
    if not isinstance(task.scorer, AgreementScorer):
        return Detection(decoding, task.scorer.metric)
    resized = Detection(decoding, task.scorer.scorer.metric)
    resized.scorer = AgreementScorer(resized.scorer)
    return resized


def _outputs(model: nn.Module, example: Example) -> Any:
    shapes = " and ".join(str(list(tensor.shape[1:])) for tensor in example)
    remedy = "Check `model.input` and `search.input_sizes` against what the model takes."
    with blamed_on(f"Running the model on an input of {shapes}", remedy), torch.no_grad():
        outputs = model(*example)
    if not tensors_in(outputs):
        raise InputError(
            f"The model gave {type(outputs).__name__}, which holds no tensors that can be exported.",
            remedy="Wrap it in a module whose forward returns tensors, alone or in a tuple or dict.",
        )
    return outputs


def _classification(metric: str | None, model: nn.Module, example: Example, files: Sources) -> Chosen:
    logits = tensors_in(_outputs(model, example))[0]
    if logits.squeeze().ndim > 1:
        raise InputError(
            f"The model's output has the shape {list(logits.shape)}, not one value for each class.",
            remedy="For segmentation or another task, write a boardfit.CustomTask and name it as `task`.",
        )
    count = max(2, logits.numel())
    classes = files.classes or tuple(map(str, range(count)))
    if len(classes) != count:
        raise InputError(
            f"The model has {logits.numel()} outputs, but the data has {len(classes)} classes.",
            cause=f"They are: {some(classes)}.",
            remedy="Give the checkpoint trained on them as `model.weights`, or list the model's in `data.classes`.",
        )
    return Classification(metric or "top1", probabilities=_ends_in_probabilities(model, example)), classes


def _ends_in_probabilities(model: nn.Module, example: Example) -> bool:
    """Whether the last operation is a softmax or a sigmoid, whether as a module or as a call."""
    with torch.enable_grad():
        last = tensors_in(model(*example))[0].grad_fn
    while last is not None and last.name().startswith(("View", "Squeeze", "Unsqueeze", "Reshape")):
        last = last.next_functions[0][0]
    return last is not None and last.name().startswith(("Softmax", "Sigmoid"))


def _detection(metric: str | None, model: Detector, example: Example, files: Sources) -> Chosen:
    if files.labelled and not files.has_boxes:
        raise InputError(
            "The model is a detector, but the data has class folders or labels, and no boxes.",
            remedy="Give COCO JSON, Pascal VOC or a YOLO yaml. Images without labels go in `data.calibration`.",
        )
    decoding = _decoding(model, example[0])
    classes = files.classes or tuple(map(str, decoding.class_columns))
    return Detection(with_classes(decoding, classes, files.ids), metric or "map50"), classes


def _decoding(model: Detector, images: Tensor) -> Decoding:
    if any(side % model.size_multiple for side in images.shape[2:]):
        raise InputError(
            f"This detector takes sides that are multiples of {model.size_multiple}, not {list(images.shape[2:])}.",
            remedy="Round `model.input` and `search.input_sizes`.",
        )
    with (
        blamed_on(f"Running the model on an input of {list(images.shape[1:])}", "Check `model.input`."),
        torch.no_grad(),
    ):
        return model.decoding(images)


def _custom(task: Any, metric: str | None, outputs: Any) -> CustomTask:
    made = resolve(task) if isinstance(task, str) else task
    with blamed_on(f"Making the task {described(task)}", "Subclass boardfit.CustomTask, with `loss` and `measure`."):
        made = made() if callable(made) else copy.copy(made)
    if not isinstance(made, CustomTask):
        raise InputError(f"{described(task)} is not a task.", remedy="Subclass boardfit.CustomTask.")
    if metric not in (None, made.metric):
        raise InputError(f"The task's metric is {made.metric}, not {metric}.", remedy="Remove `metric` from the job.")
    made.bind(outputs)
    return made
