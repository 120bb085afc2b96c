import pytest

from boardfit.devices.ssh.config import look_up
from boardfit_core.errors import InputError


@pytest.mark.parametrize("text", ["", "pi@", "-v", "ssh pi@board", "pi@board -p 22", "board:0", "board:70000", "a;b"])
def test_what_is_not_a_destination_is_refused_before_any_program_sees_it(text, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="not an SSH destination"):
        look_up(text)


def test_a_missing_ssh_program_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="openssh-client"):
        look_up("pi@board")
