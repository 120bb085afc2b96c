description: The GPU of a Jetson AGX Xavier or Xavier NX, through TensorRT
extends: jetson-orin
expects: {name: a Jetson Xavier, compatible: ["nvidia,tegra194"]}
