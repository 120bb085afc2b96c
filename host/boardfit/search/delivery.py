"""The last step: score the winner once on the final set, and write what the user takes away."""

import json
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from boardfit import graphs
from boardfit.models import Classification
from boardfit.pruning import gamma_histograms
from boardfit.report.pages import write_run_page
from boardfit.runs import Details, Result, Stage
from boardfit.runs.deliverable import DELIVERED, write_deliverable
from boardfit.runs.result import DETAILS, Histogram, Scored, Width
from boardfit.scoring import Score, paired_drop
from boardfit.search.architectures import introduced
from boardfit.search.context import Search
from boardfit.search.preflight import Original
from boardfit.search.students import ORIGINAL, Student, model_of, plan_of, snapshot_of
from boardfit.search.trials import Trial, accuracy_limits, file_of, float_file
from boardfit.spec.budget import Limit
from boardfit.spec.files import copy, write_text
from boardfit.spec.measurement import Measurement

_LIBRARIES = ("boardfit", "torch", "onnx", "onnxruntime")


def deliver(
    search: Search, original: Original, start: Student, best: Trial, trials: Sequence[Trial], command: str
) -> Result:
    run, budget, student = search.run, search.job.budget, best.student
    file = file_of(search, best.name)
    score = run.remember(
        f"final/{best.name}",
        Score,
        lambda: search.score(file, student.size, final=True, on_device=best.scored_on_device),
    )
    limits = [*best.limits(budget), *accuracy_limits(budget, original.final, score)]
    deliverable = best.deliverable
    stages = _stages(search, original, best, score)

    sizes = {stage.file: stage.input_size for stage in stages}
    sizes |= {_inside(search, file_of(search, trial.name)): trial.student.size for trial in trials}
    manifests = {name: _manifest(search, run.path / name, size, best.measurement) for name, size in sizes.items()}
    if deliverable:
        write_deliverable(run.path, file, search.device.deployable(file), manifests[_inside(search, file)])
    details = _details(search, original, start, best, manifests)
    write_text(run.path / DETAILS, details.model_dump_json())
    write_text(run.path / "split.json", json.dumps(search.workload.splits.record(), indent=1))

    result = Result(
        met=deliverable and all(limit.met for limit in limits),
        limits=tuple(limits),
        advice=tuple(_advice(search, best, limits)),
        delivered=DELIVERED if deliverable else None,
        metric_name=score.metric,
        speedup=best.speedup,
        compression=best.beside.size_bytes / best.size_bytes,
        drop=paired_drop(original.final, score),
        scored_on="device" if best.scored_on_device else "host",
        baseline=Scored.of(best.beside, original.final, stages[0].file),
        best=Scored.of(best.measurement, score, DELIVERED if deliverable else _inside(search, file)),
        stages=tuple(stages),
        iterations=run.iterations,
        cautions=tuple(dict.fromkeys([*run.cautions, *best.measurement.cautions])),
        elapsed_s=run.elapsed_s,
        command=command,
        job=search.job.model_dump(mode="json", exclude_defaults=True),
        versions={"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        folder=run.path,
    )
    write_run_page(run.path / "report.html", result, details)
    run.tidy()
    # Last, since this file is what marks the run as finished.
    result.save()
    return result


def _inside(search: Search, file: Path) -> str:
    return file.relative_to(search.run.path).as_posix()


def _stages(search: Search, original: Original, best: Trial, final: Score) -> list[Stage]:
    """The winner's past, each step of it measured on the device and scored on the final set."""
    folder, student = search.run.path / "stages", best.student

    def stage(name: str, of: Student, measured: Measurement, score: Score, precision: str = "fp32") -> Stage:
        return Stage(
            name=name,
            file=f"stages/{name}.onnx",
            snapshot=f"stages/{name}.safetensors" if precision == "fp32" else None,
            architecture=search.name(of.architecture),
            input_size=of.size,
            precision=precision,
            parameters=of.parameters,
            size_bytes=measured.size_bytes,
            latency_ms=measured.latency_ms.p50,
            metric=score.value,
            compression=best.beside.size_bytes / measured.size_bytes,
            speedup=best.beside.latency_ms.p50 / measured.latency_ms.p50,
        )

    def in_float(name: str, of: Student) -> Stage:
        file = copy(float_file(search, of), folder / f"{name}.onnx")
        copy(snapshot_of(search, of.name), folder / f"{name}.safetensors")
        if of == student and best.plan.precision == "fp32":
            return stage(name, of, best.measurement, final)
        return stage(name, of, search.measure(file, of.size), search.score(file, of.size, final=True))

    def remembered(name: str, of: Student) -> Stage:
        return search.run.remember(f"stage/{name}/{of.name}", Stage, lambda: in_float(name, of))

    stages = [stage(ORIGINAL, original.student, best.beside, original.final)]
    if student.ratio:
        stages.append(remembered("pruned", student.cut_as or student))
    elif student.architecture is not None and not student.trained:
        stages.append(remembered("student", student))
    if student.trained:
        stages.append(remembered("distilled", student))
    if best.plan.precision != "fp32":
        copy(file_of(search, best.name), folder / "quantized.onnx")
        stages.append(stage("quantized", student, best.measurement, final, best.plan.precision))
    return stages


def _manifest(search: Search, file: Path, size: int | None, measured: Measurement) -> dict[str, Any]:
    summary, profile = graphs.inspect(file), search.device.profile
    manifest = search.at(size).manifest()

    def ports(found: Sequence[Any]) -> list[dict[str, Any]]:
        return [
            {"name": port.name, "shape": port.shape and list(port.shape), "dtype": str(port.dtype)} for port in found
        ]

    return manifest | {
        "inputs": ports(summary.inputs),
        "outputs": ports(summary.outputs),
        "precision": summary.precision,
        "opset": summary.opset,
        "device": {
            "profile": profile.name,
            "runtime": profile.runtime,
            "providers": list(profile.providers),
            "provider_options": measured.provider.options,
            "runtime_options": measured.provider.runtime_options,
            "threads": measured.threads,
        },
    }


def _details(
    search: Search, original: Original, start: Student, best: Trial, manifests: dict[str, dict[str, Any]]
) -> Details:
    model, plan = model_of(search, best.student), plan_of(search, best.student)
    rival = None if best.student.architecture == start.architecture else best.student.architecture
    whole = model_of(search, start if rival is None else introduced(search, rival))
    after = {name: len(weight) for name, weight in model.named_parameters()}
    widths = [
        Width(layer=name.removesuffix(".weight"), before=len(weight), after=after.get(name, 0))
        for name, weight in whole.named_parameters()
        if weight.ndim > 1 and name.endswith(".weight")
    ]
    return Details(
        best=best.measurement,
        original_selection=original.selection.value,
        widths=tuple(widths),
        removed_blocks=plan.removed_blocks,
        skipped=best.student.skipped,
        gammas=tuple(
            Histogram(layer=name, edges=h.edges, counts=h.counts) for name, h in gamma_histograms(whole).items()
        ),
        quantization=best.plan,
        manifests=manifests,
    )


def _advice(search: Search, best: Trial, limits: Sequence[Limit]) -> list[str]:
    deliverable = best.deliverable
    if best.rejected:
        return [
            f"Nothing is delivered, since {best.rejected}.",
            f"Take {best.plan.precision} out of the profile's `precisions`.",
        ]
    missed = [limit for limit in limits if not limit.met and (deliverable or not limit.key.endswith("_drop"))]
    advice = [
        f"`budget.{limit.key}` would have to give: from {limit.limit:g}{limit.unit} to {limit.found}."
        for limit in missed
    ]
    if not deliverable:
        advice.append(f"That is with {best.student.ratio:.0%} of the channels removed, so nothing was trained.")
    elif any(limit.key.endswith("_drop") for limit in missed):
        longer = "`budget.minutes`" if search.job.budget.minutes else "`training.epochs`"
        advice.append(f"Or raise {longer}, loosen a limit on the device, or list `search.input_sizes`.")
        if isinstance(search.workload.task, Classification) and not search.job.architectures:
            advice.append("A small pretrained model may beat a deep cut: `search.students: stock` lets some compete.")
    return advice
