"""What an agent reports of its device."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Part of a result. It goes to JSON and back unchanged."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Hardware(Record):
    hostname: str = ""
    board: str = ""
    compatible: tuple[str, ...] = ()
    architecture: str = ""
    cpu: str = ""
    cpu_features: tuple[str, ...] = ()
    cpu_count: int = 0
    usable_cores: tuple[int, ...] = ()
    big_cores: tuple[int, ...] = ()
    cpu_quota: float = 0
    """In cores; zero when there is none."""
    memory_bytes: int = 0
    gpu: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.board, self.cpu, f"{self.cpu_count} {self.architecture} cores", self.gpu]))


class ProviderTrial(Record):
    provider: str
    loaded: bool = False
    reason: str = ""


class RuntimeInfo(Record):
    name: str
    problem: str = ""
    """Why it cannot be used; empty when it can."""
    version: str = ""
    providers: tuple[str, ...] = ()
    """What the runtime lists. A listed provider may still fail to load."""
    max_opset: int = 0
    max_ir_version: int = 0
    versions: dict[str, str] = {}
    trials: tuple[ProviderTrial, ...] = ()


class Clock(Record):
    mhz: float = 0
    limit_mhz: float = 0
    governor: str = ""


class Conditions(Record):
    """One reading of whichever sensors the device has."""

    at_s: float = 0
    temperatures_c: dict[str, float] = {}
    clocks: dict[str, Clock] = {}
    power_w: dict[str, float] = {}
    load: dict[str, float] = {}
    throttle_events: dict[str, int] = {}
    throttling: tuple[str, ...] = ()
    power_mode: str = ""


class DeviceInfo(Record):
    name: str
    """The profile's name."""
    hardware: Hardware
    runtime: RuntimeInfo
    software: dict[str, str] = {}
    """All that can change under a model: system, kernel, Python, runtime, drivers, power mode and governors."""
    agent_build: str = ""
