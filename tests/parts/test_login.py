"""Logging in to a real sshd as `ssh` would."""

import getpass
import io
import shlex
import subprocess
import sys
from contextlib import contextmanager

import pytest

from boardfit.devices.endpoint import Refused
from boardfit.devices.ssh.config import look_up
from boardfit.devices.ssh.connection import KEPT_BYTES, connect
from boardfit.spec import events
from boardfit_core.errors import DeviceError, InputError
from tests.parts.server import make_key, program, running_board


def home_of(destination):
    with connect(look_up(destination)) as connection:
        return connection.run('printf %s "$HOME"').stdout


def configure(board, text):
    config = board.user_home / ".ssh/config"
    config.write_text(f"{text}\n{config.read_text()}")


@contextmanager
def answering(*answers):
    """Stand in for the person at the terminal, and yield the questions put to them."""
    asked = []

    def answer(event):
        if isinstance(event, events.Question):
            event.answer = answers[len(asked)]
            asked.append(event)

    with events.listening(answer):
        yield asked


def test_an_alias_in_an_included_file_and_a_port_on_the_command_line_both_reach_the_board(board):
    ssh = board.user_home / ".ssh"
    (ssh / "lab").mkdir()
    (ssh / "config").rename(ssh / "lab/boards")
    (ssh / "config").write_text("Include lab/*\n")
    assert home_of("board") == str(board.home)
    assert home_of(f"{getpass.getuser()}@127.0.0.1:{board.port}") == str(board.home)


def test_a_broken_configuration_is_named(board):
    configure(board, "HostNaem x")
    with pytest.raises(InputError, match=r"(?i)line 1.*hostnaem"):
        look_up("board")


def test_a_jump_host_is_passed_through_and_has_its_own_key_checked(board, tmp_path):
    with running_board(tmp_path) as gate:
        gate.authorize((board.user_home / ".ssh/id_ed25519.pub").read_text().strip())
        configure(board, f"Host board\n ProxyJump gate\nHost gate\n HostName 127.0.0.1\n Port {gate.port}")
        with pytest.raises(Refused, match="gate is not a known host"):
            home_of("board")
        with (board.user_home / ".ssh/known_hosts").open("a") as known:
            known.write(f"{gate.known_as} {gate.host_key}\n")
        assert home_of("board") == str(board.home)
        assert "Accepted publickey" in (tmp_path / "sshd.log").read_text()


def test_a_jump_host_that_leads_through_itself_is_refused(board):
    configure(board, "Host *\n ProxyJump gate")
    with pytest.raises(InputError, match="jump"):
        look_up("board")


def test_a_proxy_command_carries_the_connection_and_its_failure_is_quoted(board):
    ssh = board.user_home / ".ssh"
    hop = f"ssh -F /dev/null -i {ssh}/id_ed25519 -o UserKnownHostsFile={ssh}/known_hosts -p %p -W %h:%p %h"
    configure(board, f"Host board\n ProxyCommand {hop}\nHost broken\n ProxyCommand sh -c 'echo no VPN to %n >&2'")
    assert home_of("board") == str(board.home)
    assert (board.folder / "sshd.log").read_text().count("Accepted publickey") == 2
    with pytest.raises(DeviceError, match="no VPN to broken"):
        home_of("broken")


@pytest.mark.parametrize("checking", ["ask", "accept-new", "no"])
def test_a_changed_host_key_is_refused_before_any_login_and_the_remedy_works(board, tmp_path, checking):
    (board.user_home / ".ssh/known_hosts").write_text(f"{board.known_as} {make_key(tmp_path / 'old')}\n")
    configure(board, f"StrictHostKeyChecking {checking}")
    with answering("yes") as asked, pytest.raises(Refused, match="has changed") as refusal:
        home_of("board")
    assert not asked
    assert "Accepted" not in (board.folder / "sshd.log").read_text()

    subprocess.run(shlex.split(refusal.value.remedy.partition(": ")[2]), check=True, capture_output=True)
    with answering("yes"):
        assert home_of("board") == str(board.home)


def test_an_unknown_host_needs_a_yes_and_is_then_known_to_ssh_too(board):
    known = board.user_home / ".ssh/known_hosts"
    known.unlink()
    configure(board, "HashKnownHosts yes")
    with pytest.raises(Refused, match="not a known host"):
        home_of("board")
    with answering("no"), pytest.raises(Refused, match="not a known host"):
        home_of("board")
    assert not known.exists()

    with answering("yes") as asked:
        home_of("board")
        home_of("board")
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", board.folder / "host_key"], text=True).split()[1]
    assert [fingerprint in question.text for question in asked] == [True]
    assert board.host_key in subprocess.check_output(["ssh-keygen", "-F", board.known_as, "-f", known], text=True)
    assert "127.0.0.1" not in known.read_text()


def test_a_board_known_only_by_its_rsa_key_is_asked_for_that_key(board):
    rsa = make_key(board.folder / "rsa", "rsa")
    board.power_off()
    board.settings = (f"HostKey {board.folder}/rsa",)
    board.power_on()
    (board.user_home / ".ssh/known_hosts").write_text(f"{board.known_as} {rsa}\n")
    assert home_of("board") == str(board.home)


def test_a_key_with_a_passphrase_is_asked_for_once(board):
    board.authorize(make_key(board.user_home / "my keys/lab", "ecdsa", "open sesame"))
    configure(board, 'IdentityFile "~/my keys/lab"')
    with pytest.raises(Refused, match="needs its passphrase"):
        home_of("board")
    with answering("wrong", "open sesame") as asked:
        assert home_of("board") == home_of("board") == str(board.home)
    assert [question.secret for question in asked] == [True, True]


def test_the_named_key_in_a_crowded_ssh_agent_is_offered_first(board, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("a")
    public = [make_key(folder / f"key{index}") for index in range(8)]
    (board.folder / "authorized_keys").write_text(public[-1] + "\n")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(folder / "socket"))
    with subprocess.Popen([program("ssh-agent"), "-D", "-a", folder / "socket"], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", *(folder / f"key{index}" for index in range(8))], check=True)
            (folder / "key7").unlink()
            with pytest.raises(Refused, match="IdentitiesOnly"):
                home_of("board")
            configure(board, f"IdentityFile {folder}/key7\nIdentityAgent {folder}/socket")
            monkeypatch.delenv("SSH_AUTH_SOCK")
            assert home_of("board") == str(board.home)
        finally:
            agent.kill()


def test_a_users_certificate_is_offered(board):
    (board.folder / "authorized_keys").write_text(f"cert-authority {make_key(board.folder / 'authority')}\n")
    with pytest.raises(Refused, match="ssh-copy-id"):
        home_of("board")
    sign = ["ssh-keygen", "-q", "-s", board.folder / "authority", "-I", "test", "-n", getpass.getuser()]
    subprocess.run([*sign, board.user_home / ".ssh/id_ed25519.pub"], check=True)
    assert home_of("board") == str(board.home)


def test_a_board_that_is_off_is_worth_trying_again(board, cli):
    board.power_off()
    with pytest.raises(DeviceError, match="Connection refused") as failure:
        home_of("board")
    assert not isinstance(failure.value, Refused)
    assert cli("agent", "status", "--ssh", "board").returncode == 3


def test_megabytes_on_every_stream_at_once_neither_block_nor_pile_up(board):
    echo = "import sys\nfor line in sys.stdin: print(line, end=''); print(line, end='', file=sys.stderr)\nsys.exit(7)"
    text = "".join(f"{index:0999}\n" for index in range(8000))
    with connect(look_up("board")) as connection:
        finished = connection.run(shlex.join([sys.executable, "-c", echo]), io.BytesIO(text.encode()))
    assert finished.status == 7
    assert finished.stdout == finished.stderr == text[-KEPT_BYTES:]


def test_a_command_that_ends_without_reading_its_input_gives_its_own_message(board):
    with connect(look_up("board")) as connection:
        finished = connection.run("echo disk full >&2; exit 1", io.BytesIO(bytes(20_000_000)))
    assert (finished.status, finished.stderr) == (1, "disk full\n")


def test_a_link_that_drops_or_stalls_during_a_command_is_an_error(board):
    with connect(look_up("board")) as connection:
        with pytest.raises(DeviceError, match="Nothing came"):
            connection.run("sleep 60", patience_s=0.2)
        with pytest.raises(DeviceError, match="was lost"):
            connection.run("cat", io.BytesIO(bytes(20_000_000)), sent=lambda _: board.drop_links())
