"""Small ONNX graphs, and ways to look at what ONNX Runtime makes of them."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from boardfit import graphs
from boardfit.spec.recipes import Recipe

VNNI = Recipe("x86-vnni", "int8", 21, 10)
AVX2 = Recipe("x86", "int8", 21, 10, weight_bits=7)
ARM = Recipe("arm", "int8", 21, 10, signed_activations=True)
TENSORRT = Recipe("tensorrt", "int8", 21, 10, signed_activations=True, symmetric_activations=True, float_bias=True)
OPENVINO = Recipe("openvino", "int8", 21, 10)
RKNN = Recipe("rknn", "int8", 19, 9, signed_activations=True)
HALF = Recipe("cuda", "fp16", 21, 10)
FLOAT = Recipe("x86", "fp32", 21, 10)


class Net:
    """Nodes are named as boardfit's exporter names them: `module/Operator`."""

    def __init__(self, shape=(1, 3, 16, 16), seed=0, opset=18):
        self.shape, self.opset, self.random = shape, opset, np.random.default_rng(seed)
        self.nodes, self.stored = [], []

    def constant(self, array, dtype=np.float32):
        self.stored.append(numpy_helper.from_array(np.asarray(array, dtype), f"stored{len(self.stored)}"))
        return self.stored[-1].name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def op(self, op, *inputs, module=None, **attributes):
        name = f"{module or f'm{len(self.nodes)}'}/{op}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def weights(self, *shape):
        return self.random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)

    def conv(self, x, inputs, outputs, size=3, *, gain=1, bias=None, group=1, module=None, **attributes):
        gain = np.broadcast_to(gain, outputs)
        weights = self.weights(outputs, inputs // group, size, size) * gain[:, None, None, None]
        bias = self.random.normal(0, 0.1, outputs) * gain if bias is None else bias
        attributes.setdefault("pads", [size // 2] * 4)
        return self.op("Conv", x, self.constant(weights), self.constant(bias), module=module, group=group, **attributes)

    def relu(self, x):
        return self.op("Relu", x)

    def classifier(self, x, channels, classes=10):
        rows = self.op("Flatten", self.op("GlobalAveragePool", x))
        weights, bias = self.constant(self.weights(classes, channels)), self.constant(np.zeros(classes))
        return self.op("Gemm", rows, weights, bias, module="fc", transB=1)

    def save(self, path, *outputs):
        given = [helper.make_tensor_value_info("input", TensorProto.FLOAT, self.shape)]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", given, results, self.stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        inferred = onnx.shape_inference.infer_shapes(model)
        del inferred.graph.value_info[:]
        onnx.save(inferred, path)
        return path


def resnet(path, shape=(1, 3, 16, 16), **options):
    net = Net(shape, **options)
    x = net.relu(net.conv("input", 3, 16, 7, strides=[2, 2], module="stem"))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    branch = net.conv(net.relu(net.conv(x, 16, 16, module="block.conv1")), 16, 16, module="block.conv2")
    x = net.relu(net.conv(net.relu(net.op("Add", x, branch)), 16, 24, module="last"))
    return net.save(path, net.classifier(x, 24))


def mobile(path, activation, spread=1.0, width=16):
    """An inverted residual with squeeze-and-excite. Its hidden channels' sizes differ by `spread`, to no net effect."""
    net, gain = Net(), np.geomspace(1, spread, width)

    def activated(x):
        if activation == "SiLU":
            return net.op("Mul", x, net.op("Sigmoid", x))
        return net.op("Clip", x, net.constant(0), net.constant(6)) if activation == "Relu6" else net.op(activation, x)

    x = activated(net.conv("input", 3, width, gain=gain, module="expand"))
    x = activated(net.conv(x, width, width, group=width, gain=1 / gain, bias=np.zeros(width), module="depthwise"))
    squeezed = net.relu(net.conv(net.op("ReduceMean", x, net.ints(2, 3)), width, 8, 1, module="se.reduce"))
    x = net.op("Mul", x, net.op("HardSigmoid", net.conv(squeezed, 8, width, 1, module="se.expand")))
    return net.save(path, net.conv(x, width, 8, 1, module="project"))


def transformer(path):
    net = Net((1, 12, 32))
    outliers = np.where(np.arange(32) < 2, 60, 1)

    def linear(x, weights, module):
        product = net.op("MatMul", x, net.constant(weights), module=module)
        return net.op("Add", product, net.constant(net.random.normal(0, 0.1, weights.shape[1])))

    x = net.op("LayerNormalization", "input", net.constant(outliers), net.constant(np.zeros(32)))
    hidden = net.op("Tanh", linear(x, net.weights(64, 32).T / outliers[:, None], "fc1"))
    scores = net.op("MatMul", hidden, net.op("Transpose", hidden, perm=[0, 2, 1]), module="attention")
    mixed = net.op("MatMul", net.op("Softmax", scores), hidden, module="mix")
    return net.save(path, net.op("MatMul", mixed, net.constant(net.weights(32, 64).T), module="fc2"))


def detector(path):
    """Its one output holds pixel coordinates in the hundreds beside scores from 0 to 1, as YOLO's does."""
    net = Net()
    x = net.relu(net.conv("input", 3, 16, module="body"))
    bins = net.op("Reshape", net.conv(x, 16, 16, 1, module="boxes"), net.ints(1, 4, 4, 256))
    bins = net.op("Softmax", net.op("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
    sides = net.op("Conv", bins, net.constant(np.arange(4).reshape(1, 4, 1, 1)), module="dfl")
    boxes = net.op("Mul", net.op("Reshape", sides, net.ints(1, 4, 256)), net.constant(200))
    scores = net.op("Sigmoid", net.op("Reshape", net.conv(x, 16, 2, 1, module="scores"), net.ints(1, 2, 256)))
    return net.save(path, net.op("Concat", boxes, scores, axis=1))


def images(count=24, shape=(3, 16, 16), seed=1):
    """Neighbouring pixels and channels are alike, and images differ in brightness, as real ones do."""
    random = np.random.default_rng(seed)
    shared = np.tanh(random.normal(size=(count, 1, *shape[1:])).cumsum(-1) / 2)
    brightness = random.uniform(-0.5, 0.5, (count,) + (1,) * len(shape))
    return [((shared + brightness + 0.1 * random.normal(size=(count, *shape))).astype(np.float32),)]


def outputs(path, batches, **options):
    return next(graphs.host_runner(path, threads=1, **options)(batches))


def error(reference, other, batches=None):
    """By default on the calibration images, so that rounding is judged and not the luck of their extremes."""
    batches = batches or images(shape=graphs.inspect(reference).inputs[0].shape[1:])
    return graphs.compare_outputs(outputs(reference, batches), outputs(other, batches)).relative


def kernels(path):
    """The operators that ONNX Runtime really runs."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_suffix(".optimized"))
    ort.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath, format="protobuf").graph.node)


def stored(path):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
