description: The four Cortex-A76 cores of a Raspberry Pi 5, through ONNX Runtime
extends: cpu
expects: {name: a Raspberry Pi 5, compatible: ["brcm,bcm2712"]}
threads: 4
