description: The four Cortex-A76 cores of an RK3588, through ONNX Runtime
extends: cpu
expects: {name: an RK3588, compatible: ["rockchip,rk3588"]}
threads: 4
cores: [4, 5, 6, 7]
