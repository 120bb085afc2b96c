"""What the launcher reports of a board."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from boardfit_agent.launcher.packages import Platform, listed
from boardfit_agent.launcher.service import Running

FORMAT = 1


@dataclass(frozen=True)
class Status:
    """The state of a board, as the interpreter that ran the bundle sees it."""

    home: str
    python: str
    platform: Platform
    installed: str | None
    """The build that is installed."""
    current: bool
    """It is the bundle's build, and carries nothing that the interpreter has of its own."""
    lacking: list[str]
    carried: dict[str, str]
    agent: Running | None
    others: list[Running]
    """The agents of other interpreters."""
    token: str = field(default="", repr=False)

    def to_json(self) -> dict[str, Any]:
        """For results and logs, so without the token."""
        facts = {key: value for key, value in asdict(self).items() if key != "token"}
        return {"format": FORMAT, "running": bool(self.agent or self.others), **facts}

    def __str__(self) -> str:
        outdated = "" if self.current else ", out of date"
        absent = "not installed for this interpreter"
        lines = [f"installed  build {self.installed}{outdated}, in {self.home}" if self.installed else absent]
        if self.carried:
            lines.append(f"carries    {listed(self.carried.values())}")
        for agent in filter(None, [self.agent, *self.others]):
            how = " as a service" * agent.supervised + f" under {agent.python}" * (agent is not self.agent)
            lines.append(f"running    process {agent.pid}{how}, port {agent.port}, clients: {agent.clients}")
        if not self.agent and not self.others:
            lines.append("not running")
        return "\n  ".join([f"{self.platform}, {self.python}", *lines])
