import pytest

from boardfit import InputError
from boardfit.devices import load_profile


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_a_shipped_profile_is_found_by_either_name_and_names_no_host():
    profile = load_profile("jetson-xavier")
    assert profile == load_profile("jetson-xavier.yaml")
    assert profile.is_local and profile.providers == load_profile("jetson-orin").providers
    assert load_profile(profile, ssh="me@nx").ssh == "me@nx"


def test_a_profile_extends_its_namesake_and_merges_options_as_text(tmp_path):
    text = "extends: intel-openvino\nprovider_options:\n  OpenVINOExecutionProvider: {num_streams: 2}\n"
    profile = load_profile(write(tmp_path / "intel-openvino.yaml", text))
    assert profile.provider_options == {"OpenVINOExecutionProvider": {"device_type": "CPU", "num_streams": "2"}}

    plain = write(tmp_path / "plain.yaml", "extends: intel-openvino.yaml\nproviders: [CPUExecutionProvider]\n")
    assert (load_profile(plain).name, load_profile(plain).provider_options) == ("plain", {})


def test_paths_are_relative_to_the_file_that_gives_them_unless_they_are_the_boards(tmp_path):
    write(tmp_path / "lab/base.yaml", "python: env/bin/python\n")
    local = write(tmp_path / "local.yaml", "extends: lab/base.yaml\n")
    remote = write(tmp_path / "remote.yaml", "extends: lab/base.yaml\nssh: me@board\n")

    assert load_profile(local).python == str(tmp_path / "lab/env/bin/python")
    assert load_profile(remote).python == load_profile(local, ssh="me@board").python == "env/bin/python"


def test_a_profile_saved_on_windows_reads_the_same(tmp_path):
    (path := tmp_path / "café 1.yaml").write_bytes(b"\xef\xbb\xbfextends: cpu\r\nthreads: 3\r\n")
    assert (load_profile(path).name, load_profile(path).threads) == ("café 1", 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thread: 2", "Did you mean `threads`"),
        ("extends: jetson-orion", "Did you mean `jetson-orin`"),
        ("extends: other.yaml", "extends itself"),
        ("ssh: a\naddress: b:1", "not both"),
        ("address: b:1", "needs `token_file`"),
        ("provider_options: {CUDA: {device_id: 1}}", "not among `providers`"),
        ("threads: 4\ncores: [0]", "more than the 1 listed"),
        ("runtime: rknn", "extends: rk3588"),
        ("precisions: [int4]", "precisions"),
    ],
)
def test_a_mistake_in_a_profile_is_named(tmp_path, text, message):
    write(tmp_path / "other.yaml", "extends: mine.yaml")
    with pytest.raises(InputError, match=message):
        load_profile(write(tmp_path / "mine.yaml", text))
