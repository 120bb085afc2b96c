"""The files that go to the device: the model, and the manifest that says how to feed it."""

import json
from pathlib import Path
from typing import Any

from boardfit.spec.files import copy, sha256, write_text

DELIVERED = "model.onnx"


def write_deliverable(folder: Path, onnx: Path, deployed: Path, manifest: dict[str, Any]) -> None:
    """`deployed` is the file that the device runs: `onnx` itself, or what it was converted to."""
    copy(onnx, folder / DELIVERED)
    runs = (folder / DELIVERED).with_suffix(deployed.suffix)
    if deployed != onnx:
        copy(deployed, runs)
        # The converter's record of where each layer runs.
        copy(Path(f"{deployed}.json"), Path(f"{runs}.json"))
    document = {"format": 1, "model": DELIVERED, "deployed": runs.name, "sha256": sha256(runs), **manifest}
    write_text(folder / "manifest.json", json.dumps(document, indent=2, ensure_ascii=False) + "\n")
