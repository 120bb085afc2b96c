"""The families of detectors. A new one is a `Detector`, and a line in `as_detector`."""

from torch import nn

from boardfit.models.detectors.base import Detector


def as_detector(network: nn.Module) -> Detector | None:
    """`network` in the form that the loop works on, if it is a detector. It shares the network's layers."""
    if isinstance(network, Detector):
        return network
    from boardfit.models.detectors.yolo import Yolo, is_yolo

    if is_yolo(network):
        return Yolo(network)
    families = {kind.__name__ for kind in type(network).__mro__ if kind.__module__.startswith("torchvision.")}
    if "FasterRCNN" in families:
        from boardfit.models.detectors.two_stage import TwoStage

        return TwoStage(network)
    if families & {"RetinaNet", "FCOS", "SSD"}:
        from boardfit.models.detectors.one_stage import OneStage

        return OneStage(network)
    return None


__all__ = ["Detector", "as_detector"]
