import hashlib
import os
import shutil
import threading

import pytest

from boardfit import DeviceError
from boardfit_agent.calls import Call, Cancelled
from boardfit_agent.store import Store
from boardfit_agent.turns import Turns
from boardfit_core import wire
from boardfit_core.failures import NotStored
from tests.agent.processes import until


def put(store, data):
    sha256 = hashlib.sha256(data).hexdigest()
    store.put(sha256, len(data), [data])
    return sha256


def test_the_store_drops_what_was_used_longest_ago_but_not_from_under_a_model_in_use(tmp_path):
    store = Store(tmp_path, 100, 350)
    engine = store.engine_folder("model")
    engine.mkdir(parents=True)
    (engine / "plan").write_bytes(b"e" * 100)
    first, second = put(store, b"a" * 100), put(store, b"b" * 100)
    with store.scratch() as folder:
        (in_use,) = store.link([wire.File(path="sub/model.onnx", sha256=second)], folder)
        for age, path in enumerate([engine, tmp_path / "files" / first, tmp_path / "files" / second]):
            os.utime(path, (age, age))
        assert store.has(first)

        newer = [put(store, letter * 100) for letter in (b"c", b"d")]

        assert [store.has(sha256) for sha256 in (first, second, *newer)] == [True, False, True, True]
        assert not engine.exists() and in_use.read_bytes() == b"b" * 100
        with pytest.raises(NotStored):
            store.link([wire.File(path="again.onnx", sha256=second)], folder)


def test_an_upload_that_the_disk_cannot_hold_is_refused_before_it_is_read(tmp_path, monkeypatch):
    store = Store(tmp_path, 10**9, 10**9)
    kept = put(store, b"kept")
    usage = shutil.disk_usage(tmp_path)._replace(free=60_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)

    with pytest.raises(DeviceError, match=r"too full to take 20\.0 MB"):
        store.put("0" * 64, 20_000_000, iter(pytest.fail, None))
    assert store.has(kept)


def test_a_new_agent_sweeps_a_dead_ones_scratch_and_leaves_a_live_ones(tmp_path):
    with Store(tmp_path, 1, 1).scratch() as live:
        (tmp_path / "scratch/dead").mkdir()
        Store(tmp_path, 1, 1)
        assert list((tmp_path / "scratch").iterdir()) == [live]


def test_callers_have_their_turns_in_order_and_one_who_leaves_holds_nobody_up(tmp_path):
    turns, served = Turns(tmp_path), []
    calls = [Call() for _ in range(4)]

    def wait(index):
        try:
            with turns.taken(calls[index]):
                served.append(index)
        except Cancelled:
            served.append(f"{index} left")

    with Turns(tmp_path).taken(Call()):
        for index, call in enumerate(calls):
            threading.Thread(target=wait, args=(index,)).start()
            until(lambda call=call: call.phase)
        assert [call.phase for call in calls[::3]] == [
            "queued behind another boardfit on this device",
            "queued behind 3",
        ]
        calls[0].cancelled.set()
        until(lambda: served)

    until(lambda: len(served) == 4)
    assert served == ["0 left", 1, 2, 3]
