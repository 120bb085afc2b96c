from boardfit.devices.verdict import describe_int8, judge
from boardfit.spec.fallback import CPU, Evidence, Kernel
from tests.checking import networks


def int8_use(model, *kernels, provider=CPU):
    steps = tuple(Kernel(name, op, provider, 1.0, *rest) for name, op, *rest in kernels)
    return judge(Evidence(provider, (provider,), (provider,), steps, "profile"), model).int8


def test_a_layer_that_the_file_keeps_in_float_is_no_fallback(tmp_path):
    model = networks.quantized(tmp_path / "mixed.onnx", ("int8", "float"))
    use = int8_use(model, ("conv0_token_3", "QLinearConv"), ("c1_nchwc", "Conv"))
    assert (use.marked, use.integer_kernels, use.nodes) == (1, 1, ())


def test_a_marked_layer_in_float_is_named_as_the_file_names_it(tmp_path):
    model = networks.quantized(tmp_path / "int8.onnx")
    use = int8_use(model, ("fused conv0", "FusedConv"), ("conv1_token_3", "QLinearConv"))
    assert [(node.name, node.op, node.time_share) for node in use.nodes] == [("conv0", "Conv", 0.5)]


def test_a_layer_in_float_is_found_under_the_name_of_its_activation(tmp_path):
    model = networks.quantized(tmp_path / "int8.onnx", ("unfused", "int8"))
    assert len(int8_use(model, ("s0_nchwc", "Conv"), ("conv1_token_3", "QLinearConv")).nodes) == 1


def test_nameless_layers_in_float_are_found_by_their_count(tmp_path):
    model = networks.quantized(tmp_path / "nameless.onnx", ("int8", "int8", "float"), names=[""] * 3)
    assert len(int8_use(model, ("_token_1", "QLinearConv"), ("Conv_4", "Conv"), ("Conv_7", "Conv")).nodes) == 1


def test_layers_inside_a_compiled_subgraph_are_hidden_and_not_claimed_as_integer(tmp_path):
    model = networks.quantized(tmp_path / "int8.onnx")
    use = int8_use(model, ("engine", "TRTKernel_graph_main_123_0"), provider="TensorrtExecutionProvider")
    assert (use.integer_kernels, use.hidden, use.nodes) == (0, 2, ())
    assert "does not show" in describe_int8(use)


def test_rknn_layers_are_judged_by_their_data_type(tmp_path):
    model = networks.quantized(tmp_path / "int8.onnx")
    use = int8_use(model, ("conv0", "ConvRelu", "int8"), ("conv1_ConvAddRelu#2", "ConvRelu", "float16"), provider="NPU")
    assert (use.integer_kernels, [node.name for node in use.nodes]) == (1, ["conv1"])


def test_a_float_model_has_nothing_to_judge(tmp_path):
    assert int8_use(networks.convolutions(tmp_path / "fp32.onnx"), ("conv0", "Conv")) is None
