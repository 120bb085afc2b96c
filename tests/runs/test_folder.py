import csv
import time

import pytest

from boardfit import InputError
from boardfit.runs import Iteration, open_run

IDENTITY = {"the job's settings": "a", "the model or its data": "b"}
CHANGED = IDENTITY | {"the model or its data": "c"}


def opened(path, identity=IDENTITY):
    return open_run(path, identity, time.monotonic())


def row(decision):
    return Iteration(ratio=0.25, precision="int8", size_bytes=10, decision=decision)


def test_a_finished_step_is_not_done_again(tmp_path):
    with opened(tmp_path) as run:
        assert run.remember("step", list[int], lambda: [1, 2]) == [1, 2]
        run.log("first", row("fits"))
    with opened(tmp_path) as run:
        assert run.remember("step", list[int], pytest.fail) == [1, 2]
        run.log("first", row("fits"))
        run.log("second", row("stop"))
        assert [(each.number, each.decision) for each in run.iterations] == [(1, "fits"), (2, "stop")]


def test_a_step_whose_files_are_damaged_is_done_again_with_all_that_followed(tmp_path):
    with opened(tmp_path) as run:
        assert [run.remember(key, int, lambda: 1) for key in "abc"] == [1, 1, 1]
    with opened(tmp_path) as run:
        assert [run.remember(key, int, lambda: 2, lambda _, key=key: key != "b") for key in "abc"] == [1, 2, 2]


def test_time_spent_before_an_interruption_still_counts(tmp_path):
    with open_run(tmp_path, IDENTITY, time.monotonic() - 1000) as run:
        run.remember("step", int, lambda: 1)
    with opened(tmp_path) as run:
        assert run.elapsed_s >= 1000


def test_another_job_takes_over_a_folder_only_if_nothing_was_trained(tmp_path):
    with opened(tmp_path) as run:
        run.remember("step", int, lambda: 1)
    with opened(tmp_path, CHANGED) as run:
        assert run.remember("step", int, lambda: 2) == 2
        run.begin_training()
    with pytest.raises(InputError, match=r"(?s)interrupted run.*the model or its data"), opened(tmp_path):
        pass


def test_two_runs_cannot_share_a_folder(tmp_path):
    with opened(tmp_path), pytest.raises(InputError, match="Another boardfit is running"), opened(tmp_path):
        pass


def test_a_folder_of_the_users_own_files_is_left_alone(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(InputError, match="not a run's"), opened(tmp_path):
        pass
    assert [entry.name for entry in tmp_path.iterdir()] == ["model.onnx"]


def test_a_damaged_journal_is_named(tmp_path):
    (tmp_path / "journal.json").write_text('{"format": 1, "ident')
    with pytest.raises(InputError, match=r"journal\.json is damaged"), opened(tmp_path):
        pass


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    with opened(tmp_path) as run:
        run.log("first", row('=HYPERLINK("x"),\nfits'))
    with (tmp_path / "candidates.csv").open(newline="") as file:
        (written,) = csv.DictReader(file)
    assert (written["decision"], written["ratio"], written["metric"]) == ('\'=HYPERLINK("x"),\nfits', "0.25", "")
