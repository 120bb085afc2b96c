import pytest

from boardfit.devices.verdict import describe, judge
from boardfit.devices.verdict.loader import loader_reason
from boardfit.spec.fallback import CPU, Evidence, Kernel
from tests.checking import networks

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"


def evidence(*kernels, requested=CUDA, **changes):
    providers = (requested, CPU)
    values = {"loaded": providers, "after": providers, "source": "profile"} | changes
    return Evidence(requested, kernels=tuple(Kernel(*kernel) for kernel in kernels), **values)


def test_a_model_wholly_on_its_provider_has_no_fallback():
    fallback = judge(evidence(("a", "Conv", CUDA, 5), ("b", "Relu", CUDA, 1)))
    assert (fallback.verdict, fallback.time_share, fallback.nodes, fallback.partitions) == ("none", 0, (), 1)


def test_a_fallen_node_is_reported_with_its_share_the_partitions_and_the_copies():
    fallback = judge(
        evidence(
            ("a", "Conv", CUDA, 30),
            ("Memcpy", "MemcpyToHost", CUDA, 10),
            ("pick", "Hardmax", CPU, 20),
            ("Memcpy_token_1", "MemcpyFromHost", CUDA, 10),
            ("b", "Conv", CUDA, 30),
        )
    )
    (node,) = fallback.nodes
    assert (fallback.verdict, fallback.time_share, fallback.partitions, fallback.copies) == ("partial", 0.2, 2, 2)
    assert (node.name, node.op, node.provider, node.time_share) == ("pick", "Hardmax", CPU, 0.2)
    assert "ReduceMax" in node.remedy
    assert describe(fallback, CUDA) == (
        "1 node (Hardmax) ran on CPU instead of CUDA, for 20.0% of the time, leaving 2 partitions and 2 copies."
    )


def test_work_that_drops_from_tensorrt_to_cuda_is_a_fallback():
    kernels = ("engine", "TRTKernel_graph_1_0", TENSORRT, 9), ("warp", "GridSample", CUDA, 1)
    fallback = judge(evidence(*kernels, requested=TENSORRT))
    assert (fallback.verdict, fallback.nodes[0].provider) == ("partial", CUDA)


def test_a_provider_that_loaded_and_took_nothing_is_a_total_fallback():
    fallback = judge(evidence(("a", "Conv", CPU, 5)))
    assert (fallback.verdict, fallback.cause, fallback.time_share) == ("total", "unsupported", 1)


def test_a_provider_that_never_loaded_is_told_from_one_that_was_swapped():
    log = "EP Error: [ONNXRuntimeError] : 11 : EP_FAIL : engine failed using ['CUDAExecutionProvider']"
    never = judge(evidence(("a", "Conv", CPU, 5), loaded=(CPU,), after=(CPU,)))
    # The profile comes from a session of its own, in which the provider may well have worked.
    swapped = judge(evidence(("a", "Conv", CUDA, 5), after=(CPU,), log=log))
    assert (never.verdict, never.cause) == ("total", "not_loaded")
    assert (swapped.verdict, swapped.cause, swapped.reason) == ("total", "swapped", "engine failed")


def test_openvino_leaving_its_npu_is_a_swap():
    log = (
        "[W:onnxruntime:, basic_backend.cc:9 B] Model compilation failed at OV NPU.Falling back to OV CPU for execution"
    )
    openvino = "OpenVINOExecutionProvider"
    assert judge(evidence(("all", "subgraph_1", openvino, 5), requested=openvino, log=log)).cause == "swapped"


def test_no_evidence_is_unknown_only_where_an_accelerator_was_asked_for():
    assert (judge(evidence()).verdict, judge(evidence()).time_share) == ("unknown", None)
    assert judge(evidence(requested=CPU)).verdict == "none"


@pytest.mark.parametrize(("softmax_on", "verdict"), [(CUDA, "benign"), (CPU, "partial")])
def test_shape_arithmetic_is_harmless_and_equally_small_work_on_values_is_not(tmp_path, softmax_on, verdict):
    fallback = judge(
        evidence(
            ("conv", "Conv", CUDA, 90, "float", "float", 16),
            ("shape", "Shape", CUDA, 1, "float", "int64", 4),
            ("pick", "Gather", CPU, 1, "int64", "int64", 1),
            ("join", "Concat", CPU, 1, "int64", "int64", 4),
            ("view", "Reshape", CUDA, 1, "float", "float", 16),
            ("softmax", "Softmax", softmax_on, 1, "float", "float", 16),
        ),
        networks.with_shape_arithmetic(tmp_path / "model.onnx"),
    )
    assert fallback.verdict == verdict
    assert [node.name for node in fallback.nodes if node.harmless] == ["pick", "join"]
    assert fallback.partitions == 1


def test_a_reshape_on_the_cpu_is_harmless_at_the_edge_and_splits_the_graph_in_the_middle():
    conv, view = ("conv", "Conv", CUDA, 5), ("view", "Reshape", CPU, 1, "float", "float", 4096)
    assert judge(evidence(conv, view)).verdict == "benign"
    assert judge(evidence(conv, view, conv)).verdict == "partial"


@pytest.mark.parametrize(
    ("source", "cost", "verdict"), [("converter", 0, "benign"), ("board", 1, "benign"), ("board", 9, "partial")]
)
def test_rknns_own_reshapes_are_harmless_until_a_board_shows_them_to_be_slow(source, cost, verdict):
    conv, reshape = ("conv", "Conv", "NPU", 10), ("head-rs", "Reshape", "CPU", cost)
    assert judge(evidence(conv, reshape, conv, requested="NPU", source=source)).verdict == verdict


def test_the_cpus_own_reorders_count_as_time_and_are_not_listed():
    kernels = ("a", "Conv", CUDA, 6), ("ReorderInput", "ReorderInput", CPU, 1), ("b", "Conv", CPU, 3)
    fallback = judge(evidence(*kernels))
    assert ([node.name for node in fallback.nodes], fallback.time_share) == (["b"], 0.4)


def test_the_converters_table_is_labelled_and_gives_no_share_of_time():
    ports = ("in", "InputOperator", "CPU"), ("out", "OutputOperator", "CPU")
    conv, sine = ("conv", "Conv", "NPU", 900), ("wave", "Sin", "CPU", 0)
    clean = judge(evidence(ports[0], conv, ports[1], requested="NPU", source="converter"))
    fallen = judge(evidence(ports[0], conv, sine, conv, ports[1], requested="NPU", source="converter"))
    assert clean.verdict == "none"
    assert (fallen.verdict, fallen.time_share, [node.op for node in fallen.nodes]) == ("partial", None, ["Sin"])
    assert "not from the board" in describe(clean, "NPU")


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (
            "\x1b[1;31m2027-01-03 [E:onnxruntime:Default, bridge.cc:22 Try] Failed to load library cuda.so with error: "
            "libcudnn.so.9: cannot open shared object file\x1b[m\n[W:onnxruntime:Default, x] Failed to create CUDA.",
            "libcudnn.so.9: cannot open shared object file",
        ),
        (
            "cuda_call.cc:129 CUDA failure 100: no CUDA-capable device ; GPU=0",
            "CUDA failure 100: no CUDA-capable device",
        ),
        ("first\nsomething never seen before\n*****\n", "something never seen before"),
        ("", ""),
    ],
)
def test_the_loaders_reason_is_picked_out_of_its_log(log, reason):
    assert loader_reason(log) == reason
