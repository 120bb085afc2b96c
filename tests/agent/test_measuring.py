import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import onnxruntime
import psutil
import pytest
from onnx import TensorProto, helper

from boardfit import InputError, devices
from boardfit.graphs import host_runner
from boardfit.spec.fallback import CPU
from boardfit.spec.files import sha256
from boardfit.spec.measurement import Measurement, MeasureOptions
from tests.agent import graphs
from tests.agent.processes import BRIEF, is_gone, lasting, until


def changed(**changes):
    return BRIEF.model_copy(update=changes)


def test_a_measurement_says_what_ran_where_and_survives_json(device, small):
    measurement = device.measure(small, changed(percentile=99, placement=True, compare_outputs=True))

    latency, timings = measurement.latency_ms, measurement.timings_ms
    assert measurement.samples == len(timings) >= 662
    assert [latency.p50, latency.p90, latency.p99] == pytest.approx(np.percentile(timings, [50, 90, 99]), abs=1e-6)
    assert latency.p50_interval[0] <= latency.p50 <= latency.p50_interval[1]
    assert measurement.fps == pytest.approx(1000 / np.mean(timings), rel=1e-3)
    assert (measurement.size_bytes, measurement.sha256) == (small.stat().st_size, sha256(small))
    assert (measurement.provider.requested, measurement.provider.active) == (CPU, CPU)
    assert (measurement.fallback.verdict, measurement.fallback.source) == ("none", "profile")
    assert measurement.outputs.agrees and measurement.outputs.error < 1e-6
    assert measurement.device.software["onnxruntime"] == onnxruntime.__version__
    assert 0 <= (datetime.now(UTC) - datetime.fromisoformat(measurement.measured_at)).total_seconds() < 600
    assert Measurement.model_validate(json.loads(json.dumps(measurement.to_json(), allow_nan=False))) == measurement


def test_the_opset_limit_is_the_highest_that_the_runtime_loads(device, tmp_path):
    highest = device.info.runtime.max_opset
    onnxruntime.InferenceSession(graphs.convolutions(tmp_path / "at.onnx", opset=highest))
    past = graphs.convolutions(tmp_path / "past.onnx", opset=highest + 1)
    with pytest.raises(Exception, match=r"[Oo]pset"):
        onnxruntime.InferenceSession(past)
    with pytest.raises(InputError, match=f"reads up to opset {highest}"):
        device.measure(past, BRIEF)


def test_models_in_turn_have_their_own_memory_and_paired_rounds(device, small, tmp_path):
    heavy, light = device.measure_in_turn([graphs.glutton(tmp_path / "heavy.onnx", 100), small], BRIEF)

    assert 100 <= heavy.peak_memory_mb < 250
    assert light.peak_memory_mb < 30 < light.process_memory_mb
    assert heavy.latency_ms.p50 > 10 * light.latency_ms.p50
    assert len(heavy.rounds_ms) == len(light.rounds_ms)
    assert 11 <= heavy.samples < 64 and heavy.latency_ms.p90 is heavy.latency_ms.p99 is None


def test_a_model_is_never_timed_beside_a_running_session(agent, device, small):
    stream = device.runner(small)([(np.ones((1, 3, 16, 16), np.float32),)] * 2)
    first = next(stream)
    (parked,) = agent.workers()
    until(lambda: parked.status() == psutil.STATUS_STOPPED)
    # Its own log is all that it has open: no telemetry database.
    assert {file.path.rpartition("/")[2] for file in parked.open_files()} == {"worker.log"}

    with ThreadPoolExecutor(1) as pool:
        measuring = pool.submit(device.measure_in_turn, [small, small], lasting(0.2))
        until(lambda: sum(worker.status() == psutil.STATUS_STOPPED for worker in agent.workers()) >= 2)
        assert len(measuring.result()) == 2

    np.testing.assert_array_equal(next(stream)[0], first[0])
    stream.close()
    until(lambda: is_gone(parked))


def test_throughput_is_measured_apart_at_its_own_batch(device, tmp_path):
    path = graphs.doubler(tmp_path / "any.onnx")
    measurement = device.measure(path, changed(streams=2, batch=500, throughput_seconds=0.05))

    assert measurement.input_shapes == {"x": (1, 4)}
    assert (measurement.throughput.streams, measurement.throughput.batch) == (2, 500)
    assert measurement.fps == measurement.throughput.fps > 5 * 1000 / measurement.latency_ms.mean


def test_inputs_and_outputs_of_every_type_and_of_many_megabytes_arrive_whole(device, tmp_path):
    generator = np.random.default_rng(0)
    arrays = {
        "big": generator.random((3, 600_000), np.float32),
        "half": generator.random((3, 2)).astype(np.float16).T.copy().T,
        "ids": generator.integers(-(2**62), 2**62, (3,)),
        "flag": np.array(True),
        "empty": np.zeros((3, 0), np.uint8),
        "text": np.array(["é", "", "<b>"], dtype=object),
    }
    ports = {name: (helper.np_dtype_to_tensor_dtype(a.dtype), [None] * a.ndim) for name, a in arrays.items()}
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in arrays]
    path = graphs.save(tmp_path / "echo.onnx", nodes, ports, {f"{name}_out": port for name, port in ports.items()})

    (outputs,) = device.runner(path)([tuple(arrays.values())])

    for sent, received in zip(arrays.values(), outputs, strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)


def test_a_fixed_batch_model_with_side_files_runs_batches_of_any_size(device, tmp_path):
    path = graphs.convolutions(tmp_path / "split.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    batch = (np.random.default_rng(0).random((5, 3, 16, 16)),)

    (outputs,) = device.runner(path)([batch])
    measurement = device.measure(path, BRIEF, batch)

    np.testing.assert_allclose(outputs[0], next(host_runner(path)([batch]))[0], rtol=1e-5)
    assert measurement.size_bytes == path.stat().st_size + (tmp_path / "w.bin").stat().st_size
    assert measurement.inputs == "real"


def test_a_provider_that_is_absent_is_a_total_fallback_with_node_names_intact(agent, tmp_path):
    name = 'add "twice" \\ é <b>'
    path = graphs.doubler(tmp_path / "named.onnx", name=name)
    with devices.connect(agent.profile(providers=["CUDAExecutionProvider"])) as device:
        measurement = device.measure(path, changed(placement=True))

    fallback = measurement.fallback
    assert (measurement.provider.active, fallback.verdict, fallback.cause) == (CPU, "total", "not_loaded")
    assert "CUDAExecutionProvider" in fallback.reason
    assert [(node.name, node.op) for node in fallback.nodes] == [(name, "Add")]


def test_a_model_whose_output_is_a_sequence_is_timed_but_not_compared(device, tmp_path):
    path = graphs.doubler(tmp_path / "list.onnx")
    model = graphs.onnx.load(path)
    model.graph.node.append(helper.make_node("SequenceConstruct", ["y"], ["list"]))
    model.graph.output.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None))
    graphs.onnx.save(model, path)

    measurement = device.measure(path, changed(compare_outputs=True))

    assert measurement.outputs is None
    assert any("not all tensors" in caution for caution in measurement.cautions)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="pinning is Linux's")
def test_a_measurement_beside_a_busy_process_is_repeated_and_marked(agent, small, heard):
    core = min(os.sched_getaffinity(0))
    hog = psutil.Popen(["sh", "-c", "while :; do :; done"])
    try:
        hog.cpu_affinity([core])
        with devices.connect(agent.profile(cores=[core], threads=None)) as device:
            measurement = device.measure(small, MeasureOptions(**lasting(0.1).model_dump() | {"repeats": 1}))
    finally:
        hog.kill()
        hog.wait()

    assert (measurement.threads, measurement.cores) == (1, (core,))
    assert measurement.disturbed and "waited for a core" in measurement.cautions[0]
    assert sum("Measuring again" in getattr(event, "text", "") for event in heard) == 1


def test_eight_clients_at_once_are_served_one_at_a_time(agent, small):
    def measure(_):
        with devices.connect(agent.profile()) as device:
            return device.measure(small, BRIEF)

    most_workers = 0
    with ThreadPoolExecutor(8) as pool:
        running = [pool.submit(measure, index) for index in range(8)]

        def all_done():
            nonlocal most_workers
            most_workers = max(most_workers, sum(not is_gone(worker) for worker in agent.workers()))
            return all(future.done() for future in running)

        until(all_done, 120)

    assert most_workers == 1
    assert all(future.result().samples >= 11 for future in running)
