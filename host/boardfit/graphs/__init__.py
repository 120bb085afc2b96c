"""ONNX alone: inspection, running on the host and layer-by-layer comparison."""
