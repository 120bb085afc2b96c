description: An x86 CPU, through ONNX Runtime's OpenVINO provider
runtime: onnxruntime
providers: [OpenVINOExecutionProvider]
provider_options:
  OpenVINOExecutionProvider: {device_type: CPU}
precisions: [int8, fp32]
channel_multiple: 16
