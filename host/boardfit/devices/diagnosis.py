"""What a device is, what really loads on it, and what to do about the rest."""

from collections.abc import Iterator
from typing import Literal

from boardfit.devices import readings, requests
from boardfit.devices.link import Link
from boardfit.devices.opening import backend_for, require_expected
from boardfit.devices.profiles import shipped, suits
from boardfit.devices.verdict.loader import loader_reason
from boardfit.devices.verdict.remedies import loading_remedy
from boardfit.spec.device import Conditions, DeviceInfo, Record, RuntimeInfo
from boardfit.spec.profile import Profile
from boardfit_core import wire
from boardfit_core.errors import BoardfitError, DeviceError

_INSTALL = {
    "onnxruntime": "Install onnxruntime for the agent's Python: on a Jetson, NVIDIA's build for its JetPack.",
    "rknn": "On an RK3588, install rknn-toolkit-lite2 for the agent's Python, with a librknnrt.so of its version.",
}
_LOW_DISK_BYTES = 1_000_000_000
_HOT_C = 80


class Finding(Record):
    state: Literal["ok", "note", "warning", "problem"]
    fact: str
    cause: str = ""
    remedy: str = ""


class Diagnosis(Record):
    format: Literal[1] = 1
    profile: str
    usable: bool
    findings: tuple[Finding, ...]
    device: DeviceInfo | None = None
    runtimes: tuple[RuntimeInfo, ...] = ()
    conditions: Conditions | None = None


def diagnose(profile: Profile) -> Diagnosis:
    names = dict.fromkeys([profile.runtime, *_INSTALL])
    request = wire.DescribeRequest(runtimes=names, try_providers=True, target=requests.target_of(profile))
    # The cores belong to the expected hardware. Whether this is that hardware is a finding of its own.
    request.target.ClearField("cores")
    try:
        with Link(profile) as link:
            description = link.client.describe(request)
    except DeviceError as error:
        return Diagnosis(profile=profile.name, usable=False, findings=(_problem(error),))

    info = readings.device_info(profile.name, description, description.runtimes[0])
    runtimes = tuple(RuntimeInfo(**readings.plain(runtime)) for runtime in description.runtimes)
    conditions = Conditions(**readings.plain(description.conditions))
    findings = (
        *_machine(profile, info, description),
        *(finding for runtime in runtimes for finding in _runtime(profile, runtime)),
        *_fitness(profile, info),
        *_steadiness(conditions),
    )
    return Diagnosis(
        profile=profile.name,
        usable=all(finding.state != "problem" for finding in findings),
        findings=findings,
        device=info,
        runtimes=runtimes,
        conditions=conditions,
    )


def _problem(error: BoardfitError) -> Finding:
    return Finding(state="problem", fact=error.fact, cause=error.cause, remedy=error.remedy)


def _machine(profile: Profile, info: DeviceInfo, description: wire.Description) -> Iterator[Finding]:
    hardware = info.hardware
    yield Finding(state="ok", fact=f"{hardware.hostname}: {hardware}, {hardware.memory_bytes / 1e9:.1f} GB of memory.")
    yield Finding(state="ok", fact=", ".join(f"{name} {value}" for name, value in sorted(description.versions.items())))
    fitting = [other.name for other in shipped() if other.expects and suits(other, hardware)]
    if fitting and not (profile.expects and suits(profile, hardware)):
        yield Finding(state="note", fact=f"The profiles made for this board are: {', '.join(fitting)}.")
    if hardware.cpu_quota or len(hardware.usable_cores) < hardware.cpu_count:
        quota = f", within a quota of {hardware.cpu_quota:g}" if hardware.cpu_quota else ""
        yield Finding(state="note", fact=f"The agent may use cores {list(hardware.usable_cores)}{quota}.")
    if description.free_disk_bytes < _LOW_DISK_BYTES:
        fact = f"The agent's disk has only {description.free_disk_bytes / 1e6:,.0f} MB free."
        yield Finding(state="warning", fact=fact, remedy="Free some space: models and engines are kept there.")


def _runtime(profile: Profile, runtime: RuntimeInfo) -> Iterator[Finding]:
    needed = runtime.name == profile.runtime
    if runtime.problem:
        # A runtime's own message may end with its remedy, indented.
        cause, _, remedy = runtime.problem.partition("\n  ")
        if needed:
            fact = f"{runtime.name} does not load."
            yield Finding(state="problem", fact=fact, cause=cause, remedy=remedy or _INSTALL[runtime.name])
        else:
            yield Finding(state="note", fact=f"{runtime.name} does not load, and is not needed.", cause=cause)
        return
    details = [f"opset {runtime.max_opset} and IR {runtime.max_ir_version} at most"] * bool(runtime.max_ir_version)
    details += [f"{name} {version}" for name, version in runtime.versions.items()]
    yield Finding(state="ok", fact=f"{runtime.name} {runtime.version}: {', '.join(details)}.")
    for trial in runtime.trials:
        if trial.loaded:
            yield Finding(state="ok", fact=f"{trial.provider} loads.")
            continue
        listed = "is listed, but " if trial.provider in runtime.providers else ""
        yield Finding(
            state="problem" if needed and trial.provider in profile.providers else "note",
            fact=f"{trial.provider} {listed}does not load.",
            cause=f"The loader said: {loader_reason(trial.reason)}",
            remedy=loading_remedy(trial.provider).partition(" `boardfit doctor`")[0],
        )


def _fitness(profile: Profile, info: DeviceInfo) -> Iterator[Finding]:
    try:
        require_expected(profile, info)
        if info.runtime.problem:
            return
        backend = backend_for(profile, info)
        recipes = [recipe for recipe in map(backend.recipe, profile.precisions) if recipe]
    except BoardfitError as error:
        yield _problem(error)
        return
    if unusable := sorted(set(profile.cores) - set(info.hardware.usable_cores)):
        yield Finding(state="problem", fact=f"The agent may not use cores {unusable}.", remedy="Change `cores`.")
    if recipes:
        precisions = ", ".join(recipe.precision for recipe in recipes)
        yield Finding(state="ok", fact=f"Models are made in {precisions}, by the recipe for {recipes[0].target}.")


def _steadiness(conditions: Conditions) -> Iterator[Finding]:
    if conditions.power_mode:
        yield Finding(state="ok", fact=f"The power mode is {conditions.power_mode}.")
    if conditions.temperatures_c:
        name, celsius = max(conditions.temperatures_c.items(), key=lambda reading: reading[1])
        yield Finding(
            state="warning" if celsius > _HOT_C else "ok", fact=f"The hottest sensor, {name}, reads {celsius:.0f} C."
        )
    if conditions.throttling:
        fact = f"The device is throttled: {', '.join(conditions.throttling)}."
        yield Finding(state="warning", fact=fact, remedy="Check its cooling and its power supply.")
    if scaling := [name for name, clock in conditions.clocks.items() if clock.governor not in ("", "performance")]:
        yield Finding(
            state="note",
            fact=f"These clocks follow the load, so a model that runs now and then is slower: {', '.join(scaling)}.",
            remedy="Measure as production runs. To hold them, use `jetson_clocks` or the performance governor.",
        )
