description: The GPU of a Jetson AGX Orin, Orin NX or Orin Nano, through TensorRT
expects: {name: a Jetson Orin, compatible: ["nvidia,tegra234"]}
runtime: onnxruntime
# CUDA takes the nodes that TensorRT declines, which would otherwise go to the CPU.
providers: [TensorrtExecutionProvider, CUDAExecutionProvider]
threads: 1
precisions: [int8, fp16, fp32]
channel_multiple: 32
