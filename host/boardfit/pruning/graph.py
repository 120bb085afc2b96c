"""A model's channels as a graph, and the plan that follows from choosing which of them stay."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boardfit.models.resizes import SizeCall, SizeCalls, Sizes, resizes_of, set_resizes
from boardfit.models.surgery import apply_plan, twin
from boardfit.pruning.groups import Group, Skipped
from boardfit.pruning.identities import Label
from boardfit.pruning.layers import Layer, Work
from boardfit.pruning.tape import Site, Tape, Value
from boardfit.pruning.wiring import within
from boardfit.spec.pruning import PruningPlan, Resize


@dataclass(frozen=True, eq=False)
class ChannelGraph:
    groups: tuple[Group, ...]
    """What can be cut."""
    skipped: tuple[Skipped, ...]
    blocks: tuple[str, ...]
    """The residual blocks that can be left out."""
    layers: tuple[Layer, ...]
    work: Work
    example: tuple[Tensor, ...]
    tape: Tape
    unit_count: int
    tensors: Mapping[tuple[str, int], np.ndarray]
    """The units along each axis of each parameter or buffer."""
    labels: Mapping[Value, Label]
    """The units along each value on the tape."""

    @property
    def macs(self) -> int:
        return self.work.macs

    @property
    def parameters(self) -> int:
        return self.work.parameters

    def keeping(self, removed: Sequence[np.ndarray]) -> np.ndarray:
        """Whether each unit stays. The last entry, which stays, stands for channels that have no unit."""
        keep = np.ones(self.unit_count + 1, bool)
        for units in removed:
            keep[units] = False
        return keep

    def channels(self, keep: np.ndarray) -> dict[str, tuple[int, ...]]:
        """The output channels that stay, for each module that loses some."""
        outputs = {call.module: self.labels.get(call.output) for call in self.tape.calls if call.output}
        return {name: _kept(keep, label.ids) for name, label in outputs.items() if label and not keep[label.ids].all()}

    def carve(
        self,
        model: nn.Module,
        keep: np.ndarray,
        blocks: Sequence[str] = (),
        values: Mapping[str, Tensor] | None = None,
        added_biases: Sequence[str] = (),
    ) -> tuple[nn.Module, PruningPlan, Any]:
        """The smaller model, its plan, and its result on the example. It raises whatever that run raises."""
        kept: dict[str, dict[int, tuple[int, ...]]] = defaultdict(dict)
        for (name, axis), units in self.tensors.items():
            if not keep[units].all() and not any(within(name, block) for block in blocks):
                kept[name][axis] = _kept(keep, units)
        plan = PruningPlan(kept=dict(kept), removed_blocks=tuple(blocks), added_biases=tuple(added_biases))
        smaller = apply_plan(model, plan, values)
        resizes, result = self._stale_sizes(twin(smaller), keep)
        if resizes:
            set_resizes(smaller, resizes)
            result = self.run(twin(smaller))
        return smaller, plan.model_copy(update={"resizes": resizes}), result

    def run(self, model: nn.Module) -> Any:
        with torch.no_grad():
            return model(*(tensor.clone() for tensor in self.example))

    def _stale_sizes(self, model: nn.Module, keep: np.ndarray) -> tuple[dict[str, tuple[Resize, ...]], Any]:
        """Run the cut model beside the tape. A size that its code works out from its tensors needs no correction."""
        names = {module: name for name, module in model.named_modules()}
        waiting: dict[str | None, deque[Site]] = defaultdict(deque)
        for site in self.tape.sites:
            waiting[site.module].append(site)
        found: dict[str, dict[tuple[Any, int], Resize]] = defaultdict(dict)
        seen: Counter[Any] = Counter()

        def correct(module: Any, call: SizeCall) -> Sizes:
            if not waiting[names.get(module)]:
                return {}
            site = waiting[names[module]].popleft()
            wanted = self._wanted(site, keep) if site.kind == call.kind else {}
            changes = {}
            for key in call.requests:
                _, rank, axis, written = key
                nth = seen[site.call, key]
                seen[site.call, key] += 1
                sizes = written if written == (-1,) else wanted.get(axis, written)
                resize = Resize(kind=call.kind, rank=rank, axis=axis, written=written, nth=nth, sizes=sizes)
                if found[site.module].setdefault((key, nth), resize) != resize:
                    raise ValueError(f"`{site.module}` runs twice, and would need other widths the second time")
                if sizes != written:
                    changes[axis] = sizes
            return changes

        with SizeCalls(correct):
            result = self.run(model)
        stale = {name: tuple(r for r in rules.values() if r.sizes != r.written) for name, rules in found.items()}
        return {name: rules for name, rules in stale.items() if rules}, result

    def _wanted(self, site: Site, keep: np.ndarray) -> Sizes:
        # The tape holds the sizes as an earlier pruning corrected them, and those corrections must carry on.
        earlier = resizes_of(self.tape.modules[site.module])
        corrected = {(r.kind, r.rank, r.axis, r.sizes) for r in earlier}
        rank = len(site.input.shape)
        wanted = {axis: sizes for axis, sizes in site.written.items() if (site.kind, rank, axis, sizes) in corrected}
        label = self.labels.get(self.tape.ops[site.start].outputs[0] if site.kind == "reshape" else site.input)
        if label is None or label.axis not in site.written:
            return wanted
        before = np.concatenate([[0], keep[label.ids].cumsum()])
        written = site.written[label.axis]
        if site.kind == "reshape":
            sizes = before[-1:]
        elif site.kind == "split":
            sizes = np.diff(before[np.cumsum([0, *written])])
        else:
            sizes = before[list(written)]
        return wanted | {label.axis: tuple(sizes.tolist())}


def _kept(keep: np.ndarray, units: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(keep[units]).tolist())
