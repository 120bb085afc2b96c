"""Structured pruning: channel groups, their ranking, the ladder of shapes, the cut and the refit."""

from boardfit.pruning.cutting import Pruned, cut
from boardfit.pruning.graph import ChannelGraph
from boardfit.pruning.groups import Group, Skipped
from boardfit.pruning.ladder import Cost, Shape, ladder
from boardfit.pruning.layers import Work
from boardfit.pruning.magnitudes import Histogram, gamma_histograms
from boardfit.pruning.oneshot import prune
from boardfit.pruning.ranking import Ranking, rank
from boardfit.pruning.refitting import refit
from boardfit.pruning.tracing import trace

__all__ = [
    "ChannelGraph",
    "Cost",
    "Group",
    "Histogram",
    "Pruned",
    "Ranking",
    "Shape",
    "Skipped",
    "Work",
    "cut",
    "gamma_histograms",
    "ladder",
    "prune",
    "rank",
    "refit",
    "trace",
]
