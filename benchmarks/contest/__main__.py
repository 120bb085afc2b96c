"""The contest on Imagenette. Whole, it takes about five hours on two idle cores, of which the peers' part is cached.

python -m benchmarks.contest IMAGENETTE_FOLDER
python -m benchmarks.contest IMAGENETTE_FOLDER --parts fixed --ratios 0.25 0.375 --tuning-seconds 30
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
SIZES = (160, 128, 112)
AIM = 2


def our_curve(arena, work, theirs, anchors, sizes=()):
    """A run at twice the expert's speed for each anchor, and slower ones until the highest accuracy is reached."""
    aims = [AIM * reading.speedup_at(theirs, anchor.top1).speedup for anchor in anchors]
    points = [ours.run(arena, work, aim, sizes=sizes) for aim in aims]
    for slower in (1.5, AIM):
        if max(point.top1 for point in points) < max(anchor.top1 for anchor in anchors):
            points.append(ours.run(arena, work, min(aims) / slower, sizes=sizes))
    return points, min(aims)


def play(arena, arguments):
    parts, work = arguments.parts, arguments.work
    recipe = peers.tuned(arena, arguments.tuning_seconds or arena.seconds)
    ratios = sorted({*arguments.ratios, *ANCHORS})
    points = arena.timed([peers.expert(arena, ratio, recipe) for ratio in ratios])
    experts, anchors = [*points], [points[ratios.index(ratio)] for ratio in ANCHORS]
    if "fixed" in parts:
        curve, headline = our_curve(arena, work, experts, anchors)
        points += curve + [ours.run(arena, work, headline, seed=seed) for seed in (1, 2) if "seeds" in parts]
    if "open" in parts:
        smaller = arena.timed([peers.expert(arena, ratio, recipe, size) for size in SIZES[1:] for ratio in ratios[:3]])
        points += smaller + our_curve(arena, work, experts + smaller, anchors, SIZES)[0]
    if "usual" in parts:
        (usual,) = arena.timed([peers.usual_loop(arena, recipe)])
        points += [usual, ours.run(arena, work, usual.speedup, seconds=usual.seconds / 5)]
    if "stock" in parts:
        points += [peers.stock(arena, name) for name in peers.STOCK]
    return arena.timed(points, seconds=6), anchors


def leads(arena, points, anchors, sizes_open):
    """Our speed over the expert's at each anchor's accuracy, from the first seed's runs of the full length."""
    theirs = [p for p in points if p.side == "expert" and (sizes_open or p.size == imagenette.SIZE)]
    side = "boardfit, sizes open" if sizes_open else "boardfit"
    own = [p for p in points if p.side == side and f"in {arena.seconds:.0f} s, seed 0" in p.label]
    for anchor in anchors if own else ():
        found = reading.speedup_at(own, anchor.top1)
        lead = found.speedup / reading.speedup_at(theirs, anchor.top1).speedup if found else 0
        said = f"{'at least ' * found.at_least}{lead:.2f}x the expert's speed" if found else "not reached"
        print(f"{arena.name}, {side}, at {anchor.top1:.2f}: {said}")
        yield lead


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="Imagenette at 160 px, with train/ and val/")
    parser.add_argument("--workloads", nargs="+", default=["resnet18", "mobilenet_v2"], help="of imagenette.py")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--ratios", nargs="+", type=float, default=[0.125, 0.25, 0.375, 0.5])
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
