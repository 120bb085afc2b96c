import pytest

from boardfit.devices.ssh.config import Host


@pytest.fixture
def host(tmp_path):
    return Host(
        name="rock",
        hostname="rock.lab",
        port=22,
        user="radxa",
        known_as="rock.lab",
        own_known_hosts=(tmp_path / "known_hosts",),
        system_known_hosts=(tmp_path / "ssh_known_hosts",),
        unknown_key="ask",
        hash_name=False,
        identities=(),
        certificates=(),
        identities_only=False,
        agent_socket="",
        may_ask=True,
        connect_s=10,
        jump=None,
        proxy_command=None,
    )
