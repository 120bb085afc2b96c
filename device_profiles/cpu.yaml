description: One CPU core, through ONNX Runtime
runtime: onnxruntime
providers: [CPUExecutionProvider]
threads: 1
precisions: [int8, fp32]
# ONNX Runtime's INT8 kernels step at 16 channels: a depthwise layer of 120 can take twice as long as one of 112.
channel_multiple: 16
