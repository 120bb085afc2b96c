"""The contest on Imagenette. Whole, it takes about four hours on two idle cores, of which the peers' part is cached.

python -m benchmarks.contest IMAGENETTE_FOLDER
python -m benchmarks.contest IMAGENETTE_FOLDER --ratios 0.25 0.375 --sizes 112 --tuning-seconds 30
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks import imagenette
from benchmarks.contest import ours, peers, reading
from benchmarks.contest.arena import Arena
from boardfit import devices

PARTS = ("fixed", "open", "seeds", "usual", "stock")
ANCHORS = (0.25, 0.375)
OPEN_RATIOS = (0.125, 0.25, 0.375)
_OF_STOCK = 0.9
OPEN = "boardfit, sizes open"
AIMS = (2, 3)
"""Times the expert's speed at each anchor. Our curve is read between its points, so one looks past the target."""


def our_curve(arena, work, theirs, anchors):
    """From the fastest aim to ever slower ones, until the highest accuracy is reached."""
    aims = [times * reading.speedup_at(theirs, each.top1).speedup for times, each in zip(AIMS, anchors, strict=True)]
    points = []
    for aim in sorted(aims, reverse=True) + [min(aims) / slower for slower in (1.5, 2)]:
        if not any(point.top1 >= max(anchor.top1 for anchor in anchors) for point in points):
            points.append(ours.run(arena, work, aim))
    return points


def play(arena, arguments):
    parts, work = arguments.parts, arguments.work
    recipe = peers.tuned(arena, arguments.tuning_seconds or arena.seconds)
    ratios = sorted({*arguments.ratios, *ANCHORS})
    points = arena.timed([peers.expert(arena, ratio, recipe) for ratio in ratios])
    experts, anchors = [*points], [points[ratios.index(ratio)] for ratio in ANCHORS]
    if "fixed" in parts:
        points += our_curve(arena, work, experts, anchors)
    if "seeds" in parts and arena.name == arguments.workloads[0]:
        points += [ours.run(arena, work, AIMS[0] * anchors[0].speedup, seed=seed) for seed in (1, 2)]
    if "open" in parts:
        sizes = sorted({*arguments.sizes} - {imagenette.SIZE})
        smaller = arena.timed([peers.expert(arena, ratio, recipe, size) for size in sizes for ratio in OPEN_RATIOS])
        aim = AIMS[0] * reading.speedup_at(experts + smaller, anchors[-1].top1).speedup
        points += [*smaller, ours.run(arena, work, aim, side=OPEN, input_sizes=[imagenette.SIZE, *sizes])]
    if "usual" in parts:
        (usual,) = arena.timed([peers.usual_loop(arena, recipe)])
        points += [usual, ours.run(arena, work, usual.speedup, seconds=usual.seconds / 5)]
    if "stock" in parts:
        stock = arena.timed(peers.stock(arena))
        aim = _OF_STOCK * max(stock, key=lambda point: point.top1).speedup
        points += stock
        if arena.name == arguments.workloads[0]:
            points.append(ours.run(arena, work, aim, side="boardfit, stock allowed", students="stock"))
    return arena.timed(points, seconds=6), anchors


def leads(arena, points, anchors, sizes_open):
    """Our speed over the expert's at each anchor's accuracy. With sizes open, each side keeps its 160 px points."""
    theirs = [p for p in points if p.side == "expert" and (sizes_open or p.size == imagenette.SIZE)]
    side = OPEN if sizes_open else "boardfit"
    own = [point for point in reading.over_seeds(points) if point.side in (side, "boardfit")]
    for anchor in anchors if any(point.side == side for point in own) else ():
        found = reading.speedup_at(own, anchor.top1)
        lead = found.speedup / reading.speedup_at(theirs, anchor.top1).speedup if found else 0
        said = f"{'at least ' * found.at_least}{lead:.2f}x the expert's speed" if found else "not reached"
        said += " at its fastest point, which is more accurate" * reading.speedup_at(theirs, anchor.top1).at_least
        print(f"{arena.name}, {side}, at {anchor.top1:.2f}: {said}")
        yield lead


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="Imagenette at 160 px, with train/ and val/")
    parser.add_argument("--workloads", nargs="+", default=["resnet18", "mobilenet_v2"], help="of imagenette.py")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--ratios", nargs="+", type=float, default=[0.125, 0.25, 0.375, 0.5])
    parser.add_argument("--sizes", nargs="+", type=int, default=[128, 112], help="open to both, besides 160")
    parser.add_argument("--seconds", type=float, default=300, help="for each point")
    parser.add_argument("--tuning-seconds", type=float, help="for each of the expert's five tries; else --seconds")
    parser.add_argument("--work", type=Path, help="keeps our runs and the plot; a new temporary folder unless given")
    arguments = parser.parse_args()
    arguments.work = (arguments.work or Path(tempfile.mkdtemp(prefix="boardfit-contest-"))).resolve()
    arguments.work.mkdir(parents=True, exist_ok=True)
    results, found = {}, {False: [], True: []}
    with devices.connect("cpu") as device:
        for name in arguments.workloads:
            arena = Arena(name, arguments.data.resolve(), device, arguments.seconds)
            results[name], anchors = play(arena, arguments)
            print(f"\n| {name} | | Input | Time | Top-1 | Faster |", "|---" * 6 + "|", sep="\n")
            for p in results[name]:
                print(f"| {p.side} | {p.label} | {p.size} | {p.seconds:.0f} s | {p.top1:.2f} | {p.speedup:.2f}x |")
            for sizes_open, each in found.items():
                each += leads(arena, results[name], anchors, sizes_open)
    for sizes_open, each in found.items():
        if each and all(each):
            sizes = "open" if sizes_open else "fixed"
            print(f"Geometric mean, input sizes {sizes}: {statistics.geometric_mean(each):.2f}x")
    reading.draw(results, arguments.work / "contest.png")
    print(f"The runs and the plot are in {arguments.work}.")


if __name__ == "__main__":
    main()
