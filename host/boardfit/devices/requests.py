"""From a profile, a model and the user's options to what the agent is asked."""

from collections.abc import Sequence
from dataclasses import dataclass

from boardfit.devices.backend import Package
from boardfit.devices.client import Blob
from boardfit.spec.arrays import Arrays
from boardfit.spec.measurement import MeasureOptions
from boardfit.spec.profile import Profile
from boardfit_core import latency, limits, tensors, wire

_LONE_ROUND_S = 0.1


@dataclass(frozen=True)
class Shipment:
    """A subject, and the files that the agent must have for it."""

    subject: wire.Subject
    files: list[Blob]
    batches: list[Blob]

    @property
    def blobs(self) -> list[Blob]:
        return self.files + self.batches

    @property
    def sha256(self) -> str:
        """The file's own; for a model with side files, that of all their hashes in order."""
        hashes = "".join(file.sha256 for file in self.files)
        return hashes if len(self.files) == 1 else Blob.of(hashes.encode()).sha256


def shipment(
    profile: Profile, package: Package, sets: Sequence[Arrays] = (), sustain: Arrays | None = None
) -> Shipment:
    # The model's own name is left out, so that a renamed copy finds the engine that was built for it.
    names = [f"boardfit-model{package.path.suffix.lower()}", *package.side_files]
    files = [Blob.of(path) for path in (package.path, *(package.path.parent / side for side in package.side_files))]
    batches = [Blob.of(tensors.pack(inputs).SerializeToString()) for inputs in (*sets, *([sustain] if sustain else []))]
    subject = wire.Subject(
        name=_printable(package.path.name),
        files=[wire.File(path=name, sha256=file.sha256) for name, file in zip(names, files, strict=True)],
        target=target_of(profile, package),
        inputs_sha256=[batch.sha256 for batch in batches[: len(sets)]],
        sustain_sha256=batches[-1].sha256 if sustain else "",
    )
    return Shipment(subject, files, batches)


def _printable(name: str) -> str:
    """A file's name need not be valid UTF-8, and a message's text must be."""
    return name.encode(errors="replace").decode()


def target_of(profile: Profile, package: Package | None = None) -> wire.Target:
    needed = package.provider_options if package else {}
    return wire.Target(
        runtime=profile.runtime,
        providers=profile.providers,
        provider_options={
            name: wire.Options(values=needed.get(name, {}) | profile.provider_options.get(name, {}))
            for name in profile.providers
        },
        runtime_options=(package.runtime_options if package else {}) | profile.runtime_options,
        threads=profile.threads or 0,
        cores=profile.cores,
    )


def limits_of(profile: Profile) -> wire.Limits:
    return wire.Limits(
        build_s=profile.build_minutes * 60,
        inference_s=profile.inference_seconds,
        memory_bytes=int((profile.memory_limit_mb or 0) * 1e6),
    )


def plan_of(options: MeasureOptions, *, in_turn: bool) -> wire.Plan:
    higher = [percentile for percentile in (90, 99) if options.higher_percentiles]
    sustained = options.streams > 1 or options.batch is not None
    return wire.Plan(
        min_warmup_s=options.min_warmup_seconds,
        max_warmup_s=options.max_warmup_seconds,
        min_s=options.min_seconds,
        max_s=options.max_seconds,
        min_samples=latency.samples_needed(options.percentile),
        wanted_samples=map(latency.samples_needed, higher),
        tolerance=options.tolerance,
        round_s=max(
            options.round_seconds if in_turn else min(_LONE_ROUND_S, max(options.min_seconds / 4, 0.01)),
            options.max_seconds / limits.MAX_ROUNDS,
        ),
        streams=options.streams if sustained else 0,
        throughput_s=options.throughput_seconds,
        placement=options.placement,
        outputs=options.compare_outputs,
    )
