"""The agent's folder on a board, and bringing it into line with a bundle."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import NoReturn

from boardfit_agent.launcher import packages
from boardfit_agent.launcher.packages import Carried, Platform
from boardfit_agent.launcher.service import Service
from boardfit_agent.launcher.status import Status
from boardfit_core.errors import DeviceError

FORMAT = 1
MANIFEST, AGENT, WHEELS = "bundle.json", "agent.zip", "wheels/"


class Installation:
    def __init__(self, home: Path, bundle: zipfile.ZipFile) -> None:
        self.home = home
        self._bundle = bundle
        self._manifest = json.loads(bundle.read(MANIFEST))
        self._platform = packages.this_platform()
        self._lacking = packages.lacking()
        prefix = hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:8]
        self._folder = home / f"pythons-{FORMAT}" / f"{sys.implementation.cache_tag}-{self._platform.machine}-{prefix}"
        self._carried = Carried(self._folder / "packages")
        self._service = Service(self._folder)
        self._agent = self._folder / f"agent-{self._manifest['build']}.zip"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.home / "launcher.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def status(self) -> Status:
        agent = self._service.running()
        others = [service.running() for service in self._services() if service.folder != self._folder]
        installed = next((path.stem[len("agent-") :] for path in self._folder.glob("agent-*.zip")), None)
        return Status(
            home=str(self.home),
            python=sys.executable,
            platform=self._platform,
            installed=installed,
            current=self._agent.exists() and not self._shadowing(),
            lacking=self._lacking,
            carried=self._carried.wheels(),
            agent=agent,
            others=[other for other in others if other],
            token=Path(agent.token_file).read_text(encoding="utf-8-sig").strip() if agent else "",
        )

    def install(self) -> None:
        """An agent that was running is left running, restarted if it must be."""
        agent, carried = self._service.running(), self._carried.wheels()
        wheels = {module: name for module, name in self._offered().items() if carried.get(module) != name}
        if not self._agent.exists() or self._shadowing() or set(wheels) & set(carried):
            self._check_may_stop(self._service, "must be replaced")
            self._service.stop()
        for module in self._shadowing():
            self._carried.remove(module)
        for name in wheels.values():
            self._carried.add(name, BytesIO(self._bundle.read(WHEELS + name)))
        if not self._agent.exists():
            self._write_agent()
        if agent:
            self._start()

    def start(self) -> None:
        self.install()
        self._start()

    def serve(self, options: Sequence[str]) -> NoReturn:
        self._check_may_stop(self._service, "is already running")
        self._service.stop()
        self.install()
        self._service.become([*self._command(), *options], self._carried.environment())

    def stop(self, *, force: bool) -> None:
        """Stop the agents of every interpreter."""
        for service in [] if force else self._services():
            self._check_may_stop(service, "was not stopped")
        for service in self._services():
            service.stop()

    def _start(self) -> None:
        if not self._service.is_alive():
            self._service.start(self._command(), self._carried.environment())

    def _command(self) -> list[str]:
        return [sys.executable, str(self._agent), "--home", str(self.home)]

    def _services(self) -> list[Service]:
        return [Service(folder) for folder in sorted(self._folder.parent.glob("*"))]

    def _shadowing(self) -> list[str]:
        """Carried modules that the interpreter has since gained, such as a vendor's runtime. Its own must win."""
        return [module for module in self._carried.wheels() if module not in self._lacking]

    def _offered(self) -> dict[str, str]:
        """The bundle's wheels that this interpreter has a use for."""
        wheels = {packages.module_of(name): name for name in self._manifest["wheels"]}
        wheels = {module: name for module, name in wheels.items() if module in self._lacking}
        here = self._platform
        if wheels and not here.loads_wheels_for(target := Platform(**self._manifest["platform"])):
            raise DeviceError(
                f"This bundle is for {target} with glibc {target.glibc}, not for {here} with glibc {here.glibc}.",
                remedy=f"Make it again with `--python-version {here.python} --machine {here.machine}"
                f" --glibc {here.glibc}`.",
            )
        return wheels

    def _write_agent(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        scratch = self._folder / "partial"
        with scratch.open("wb") as file:
            file.write(self._bundle.read(AGENT))
            file.flush()
            os.fsync(file.fileno())
        for old in self._folder.glob("agent-*.zip"):
            old.unlink()
        scratch.rename(self._agent)

    @staticmethod
    def _check_may_stop(service: Service, problem: str) -> None:
        agent = service.running()
        if agent and agent.supervised:
            raise DeviceError(
                f"The agent {problem}: it runs as a service (process {agent.pid}, build {agent.build}).",
                remedy="Stop that service. To upgrade it, copy a new `boardfit agent bundle` over its file first.",
            )
        if service.is_busy():
            raise DeviceError(
                f"The agent {problem}: another command is using it.",
                remedy="Wait for that command to end, or cut it off with `boardfit agent stop --force`.",
            )
