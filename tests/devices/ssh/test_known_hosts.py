from dataclasses import replace

import paramiko
import pytest

from boardfit.devices.endpoint import Refused
from boardfit.devices.ssh.known_hosts import entries_for, verify

SALT = "xnbD3YrdoaSrhfe93muGpYHy/is="

KEY, OTHER = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()


def line(names, key=KEY):
    return f"{names} {key.get_name()} {key.get_base64()}"


@pytest.mark.parametrize(
    ("names", "fits"),
    [
        ("rock.lab", True),
        ("ROCK.lab", True),
        ("pi,rock.lab", True),
        ("*.lab", True),
        ("ro?k.lab", True),
        (paramiko.HostKeys.hash_host("rock.lab", salt=SALT), True),
        (paramiko.HostKeys.hash_host("pi.lab", salt=SALT), False),
        ("|1|damaged", False),
        ("*.lab,!rock.lab", False),
        ("rock-lab", False),
        ("[rock.lab]:2222", False),
        ("#old,rock.lab", False),
        ("@cert-authority *.lab", False),
    ],
)
def test_names_match_as_they_do_for_ssh(host, names, fits):
    host.own_known_hosts[0].write_text(line(names))
    assert [entry.key for entry in entries_for(host)] == [KEY.get_base64()] * fits


def test_a_file_saved_on_windows_still_catches_a_changed_key(host):
    host.own_known_hosts[0].write_bytes(f"\ufeff{line('rock.lab', OTHER)} my board\r\n\r\n".encode())
    with pytest.raises(Refused, match=r"(?s)has changed.*line 1"):
        verify(replace(host, unknown_key="accept"), KEY)
    verify(host, OTHER)


def test_a_key_that_the_system_revokes_is_refused_though_the_user_knows_it(host):
    host.own_known_hosts[0].write_text(line("rock.lab"))
    host.system_known_hosts[0].write_text(line("@revoked *"))
    with pytest.raises(Refused, match="revoked"):
        verify(host, KEY)


def test_an_accepted_key_goes_on_a_line_of_its_own(host):
    host.own_known_hosts[0].write_text(line("pi.lab", OTHER))
    verify(replace(host, unknown_key="accept"), KEY)
    assert host.own_known_hosts[0].read_text().splitlines() == [line("pi.lab", OTHER), line("rock.lab")]
