"""boardfit beside what an expert gets from Torch-Pruning and ONNX Runtime's quantizer in the same time."""
