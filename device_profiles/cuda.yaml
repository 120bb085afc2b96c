description: An NVIDIA GPU, through ONNX Runtime's CUDA provider
runtime: onnxruntime
providers: [CUDAExecutionProvider]
threads: 1
# This provider runs INT8 layers in float or on the CPU.
precisions: [fp16, fp32]
channel_multiple: 8
