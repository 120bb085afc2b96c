"""PyTorch to ONNX, with its parity check."""
