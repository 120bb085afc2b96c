import pytest

from boardfit.checking.baseline import Machine, changes, read_baseline, require_replaceable, write_baseline
from boardfit_core.errors import InputError
from tests.checking.samples import HARDWARE, baseline


@pytest.fixture
def path(tmp_path):
    write_baseline(tmp_path / "baseline.json", baseline())
    return tmp_path / "baseline.json"


def test_a_baseline_reads_back_after_a_windows_checkout(path):
    assert read_baseline(path) == baseline()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_baseline(path) == baseline()


def test_one_change_is_one_line_of_the_diff(path):
    before = path.read_text().splitlines()
    write_baseline(path, baseline(conditions={"onnxruntime": "1.22.0", "threads": "1"}))
    assert [line for line in path.read_text().splitlines() if line not in before] == ['    "onnxruntime": "1.22.0",']


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: f"<<<<<<< HEAD\n{text}", "unresolved merge"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2"),
        (lambda text: text.replace("1.9", "0"), "looks_ms"),
        (lambda text: '{"format": 1, "fps": 30}', "other JSON"),
        (lambda text: "[" * 100_000, "not a baseline"),
    ],
)
def test_a_damaged_baseline_is_named_with_the_cause(path, damage, said):
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=said):
        read_baseline(path)


def test_saving_replaces_a_damaged_baseline_and_no_other_file(path):
    path.write_text(f"<<<<<<< HEAD\n{path.read_text()}")
    require_replaceable(path)
    path.write_bytes(b"\x08\x08weights")
    with pytest.raises(InputError, match="left as it is"):
        require_replaceable(path)


def jetson(board, *compatible, gpu="Orin"):
    return Machine(**HARDWARE | {"board": board, "compatible": compatible, "gpu": gpu})


def test_an_update_or_a_broken_driver_does_not_make_other_hardware_and_another_module_does():
    nano = jetson("Orin Nano Kit", "nvidia,p3768-0000+p3767-0005", "nvidia,p3767-0005", "nvidia,tegra234")
    renamed = jetson("Orin Nano Super", "nvidia,p3768-0000+p3767-0005-super", "nvidia,p3767-0005", "nvidia,tegra234")
    agx = jetson("AGX Orin Kit", "nvidia,p3737-0000+p3701-0000", "nvidia,p3701-0000", "nvidia,tegra234")
    assert nano.is_like(renamed)
    assert nano.is_like(nano.model_copy(update={"gpu": ""}))
    assert not nano.is_like(agx)
    assert not nano.is_like(nano.model_copy(update={"gpu": "RTX 4000"}))


def test_changes_name_what_came_went_and_differs():
    assert changes({"a": "1", "b": "2", "c": "3"}, {"b": "2", "c": "4", "d": "5"}) == [
        "a: 1 -> none",
        "c: 3 -> 4",
        "d: none -> 5",
    ]
