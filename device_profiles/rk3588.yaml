description: The NPU of a Rockchip RK3588 or RK3588S, through RKNN
expects: {name: an RK3588, compatible: ["rockchip,rk3588"]}
runtime: rknn
providers: [NPU]
# The big cores feed the NPU.
cores: [4, 5, 6, 7]
precisions: [int8, fp16]
# By the toolkit's estimates, the cost of an INT8 convolution steps at multiples of 32 channels.
channel_multiple: 32
