"""A real sshd on loopback, with keys of its own and a temporary home at either end."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.parts.catalogue import SSHD


def program(name):
    return SSHD.path(f"usr/bin/{name}")


def environment_for_openssh():
    libraries = [*SSHD.path().glob("usr/lib/*-linux-*"), *SSHD.path().glob("lib/*-linux-*")]
    return {"PATH": f"{SSHD.path('usr/bin')}:{os.environ['PATH']}", "LD_LIBRARY_PATH": ":".join(map(str, libraries))}


def make_key(path, kind="ed25519", passphrase=""):
    """Write a key pair, and return the public half."""
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [program("ssh-keygen"), "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path]
    subprocess.run(command, check=True, env=environment_for_openssh())
    return Path(f"{path}.pub").read_text().strip()


@dataclass
class Board:
    """`ssh board` reaches it for a user whose HOME is `user_home`. Its own account's HOME is `home`."""

    folder: Path
    port: int
    host_key: str
    settings: tuple[str, ...] = ()
    server: subprocess.Popen | None = None

    @property
    def home(self):
        return self.folder / "board's home"

    @property
    def user_home(self):
        return self.folder / "user"

    @property
    def known_as(self):
        return f"[127.0.0.1]:{self.port}"

    @property
    def environment(self):
        """What the user's side runs in."""
        return {**os.environ, **environment_for_openssh(), "HOME": str(self.user_home), "SSH_AUTH_SOCK": ""}

    def authorize(self, public_key):
        with (self.folder / "authorized_keys").open("a") as keys:
            keys.write(public_key + "\n")

    def processes(self):
        """Whatever logins have left running, which is told by its HOME."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found

    def power_on(self):
        # From OpenSSH 9.8 on, sshd is several programs, and it looks for them where they would be installed.
        moved = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}
        moved = {key: SSHD.path(f"usr/lib/openssh/{name}") for key, name in moved.items()}
        lines = [
            *self.settings,
            *(f'{key} "{path}"' for key, path in moved.items() if path.exists()),
            *(["PerSourcePenalties no"] if moved["SshdSessionPath"].exists() else []),
            f"ListenAddress 127.0.0.1:{self.port}",
            f'HostKey "{self.folder}/host_key"',
            f'AuthorizedKeysFile "{self.folder}/authorized_keys"',
            f'SetEnv "HOME={self.home}" PATH=/usr/bin:/bin',
            "PidFile none",
            "StrictModes no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
        ]
        (self.folder / "sshd_config").write_text("\n".join(lines) + "\n")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        log = self.folder / "sshd.log"
        with log.open("w") as errors:
            command = [SSHD.path("usr/sbin/sshd"), "-D", "-e", "-f", self.folder / "sshd_config"]
            self.server = subprocess.Popen(command, stderr=errors, env=environment_for_openssh())
        while "Server listening" not in log.read_text():
            assert self.server.poll() is None, log.read_text()
            time.sleep(0.02)

    def stall_links(self):
        for process in psutil.Process(self.server.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def drop_links(self):
        self._kill(psutil.Process(self.server.pid).children(recursive=True))

    def power_off(self):
        if self.server.poll() is None:
            self.drop_links()
            self.server.kill()
            self.server.wait()
        self._kill(self.processes())

    @staticmethod
    def _kill(processes):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def running_board(folder, *settings):
    """`settings` are lines for sshd_config, and win over the usual ones."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    board = Board(folder, port, make_key(folder / "host_key"), settings)
    board.home.mkdir()
    ssh = board.user_home / ".ssh"
    board.authorize(make_key(ssh / "id_ed25519"))
    (ssh / "known_hosts").write_text(f"{board.known_as} {board.host_key}\n")
    (ssh / "config").write_text(f"Host board\n  HostName 127.0.0.1\n  Port {port}\n  User {getpass.getuser()}\n")
    board.power_on()
    try:
        yield board
    finally:
        board.power_off()
