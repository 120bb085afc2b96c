description: One CPU core, through ONNX Runtime
runtime: onnxruntime
providers: [CPUExecutionProvider]
threads: 1
precisions: [int8, fp32]
channel_multiple: 8
