"""The real parts that stand in for boards: what each one is, and where `make test-devices` keeps it."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from tests.parts import debs

HOME = Path(os.environ.get("BOARDFIT_PARTS") or platformdirs.user_cache_dir("boardfit-parts"))
AGENT_NEEDS = ("numpy", "grpcio", "typing-extensions", "protobuf", "packaging")
ARM_PLATFORMS = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_17", "_2_26", "_2_27", "_2_28")]


@dataclass(frozen=True)
class Part:
    """`build(folder, *packages)` fills an empty folder. Changing the packages or the revision builds it again."""

    name: str
    build: Callable[..., None]
    packages: tuple[str, ...] = ()
    revision: int = 1

    @property
    def folder(self):
        return HOME / self.name

    @property
    def stamp(self):
        return repr((self.packages, self.revision, sys.base_prefix, sys.version_info[:2]))

    @property
    def is_built(self):
        mark = self.folder / ".built"
        return mark.exists() and mark.read_text() == self.stamp

    def path(self, inside=""):
        """A path in the part. A part that is missing fails the test: it is never a reason to skip."""
        assert self.is_built, f"The part `{self.name}` is not installed in {HOME}. Run `make test-devices`."
        return self.folder / inside

    @property
    def python(self):
        return self.path("bin/python")


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def pip(verb, version, *arguments):
    options = ["--no-deps", "--only-binary=:all:", f"--python-version={version}"]
    output(sys.executable, "-m", "pip", verb, *options, *arguments)


def version_of(python):
    return output(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')")


def environment(folder, *packages, base=sys.executable):
    """An environment with just these packages, and no pip."""
    output(base, "-m", "venv", "--without-pip", folder)
    version = version_of(base)
    pip("install", version, "--no-compile", f"--target={folder}/lib/python{version}/site-packages", *packages)


def old_board(folder, *packages):
    base = python38(folder / "base")
    environment(folder, *packages, base=base)
    pip("download", "3.8", f"--dest={folder}/wheels", "grpcio", "protobuf", "typing-extensions")


def old_libraries(folder, *packages):
    environment(folder, *packages, base=python38(folder / "base"))


def python38(spare_folder):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for candidate in [*pyenv.glob("versions/3.8*/bin/python"), shutil.which("python3.8")]:
        if candidate and subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return candidate
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if not conda:
        raise RuntimeError("Python 3.8 is needed. Put python3.8, micromamba or conda on PATH, or `pyenv install 3.8`.")
    output(conda, "create", "-y", "-p", spare_folder, "--override-channels", "-c", "conda-forge", "python=3.8")
    return spare_folder / "bin/python"


def ssh_server(folder, *packages):
    """Unpacked, since installing the package would also start a server on this machine's network."""
    debs.unpack(folder, packages)
    # Run by root, sshd insists on an account to drop its privileges to.
    if os.geteuid() == 0 and subprocess.run(["id", "sshd"], capture_output=True).returncode != 0:
        output("useradd", "--system", "--home-dir=/run/sshd", "--shell=/usr/sbin/nologin", "sshd")


def arm_board(folder, *packages):
    """A Cortex-A76 with the distribution's Python and nothing else: no pip, no NumPy, no runtime."""
    root = folder / "root"
    debs.unpack(root, packages, architecture="arm64")
    debs.unpack(folder / "qemu", ["qemu-user-static"])
    programs = folder / "qemu/usr/bin"
    qemu = next(path for path in (programs / "qemu-aarch64", programs / "qemu-aarch64-static") if path.is_file())

    # ONNX Runtime reads the cores' kind from here as it loads, and crashes on an x86 listing.
    core = (
        "BogoMIPS\t: 48.00\n"
        "Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc asimddp\n"
        "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 0\n\n"
    )
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(f"processor\t: {index}\n{core}" for index in range(os.cpu_count())))

    # -0 makes this script `sys.executable`, so the agent's workers start under the emulator too.
    python = folder / "bin/python"
    python.parent.mkdir()
    command = [qemu, "-cpu", "cortex-a76", "-L", root, "-E", f"PYTHONHOME={root}/usr", "-0", python]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, [*command, root / "usr/bin/python3"]))} "$@"\n')
    python.chmod(0o755)
    pip("download", version_of(python), f"--dest={folder}/wheels", *ARM_PLATFORMS, *AGENT_NEEDS, "onnxruntime")


def rknn_toolkit(folder, version):
    """As `boardfit rknn setup` makes it, without changing which toolkit this account's own commands use."""
    from boardfit.devices.rknn import toolkit

    toolkit.install(folder, version, Path(sys.executable))


SSHD = Part("sshd", ssh_server, ("openssh-server", "openssh-client"))
# As JetPack 5 comes: Python 3.8, NumPy 1 and a runtime, with none of the agent's own needs. Those are in wheels/.
PYTHON38 = Part("python38", old_board, ("numpy==1.24.4", "onnxruntime==1.19.2"))
# The oldest of each library that the agent is declared to work with.
OLDEST = Part(
    "oldest", old_libraries, ("numpy==1.22.4", "onnxruntime==1.15.1", "grpcio==1.48.2", "six", "protobuf==3.19.6")
)
OPENVINO = Part("openvino", environment, ("onnxruntime-openvino==1.24.1", *AGENT_NEEDS))
# The CUDA build without CUDA's libraries: it lists the provider, and then runs on the CPU.
CUDA = Part("cuda", environment, ("onnxruntime-gpu==1.32.*", *AGENT_NEEDS))
AARCH64 = Part("aarch64", arm_board, ("python3", "libstdc++6"))
RKNN = Part("rknn", rknn_toolkit, ("2.5.0",))

PARTS = [RKNN, SSHD, PYTHON38, OLDEST, OPENVINO, CUDA, AARCH64]
