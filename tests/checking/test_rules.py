import pytest

from boardfit.checking import fallbacks, figures
from boardfit.spec.fallback import CPU, Fallback, FallenNode
from tests.checking.samples import baseline

CUDA = "CUDAExecutionProvider"
PICK = FallenNode("tête/pick", "Hardmax", CPU, 0.1)
WAVE = FallenNode("blocks[0]/Sin", "Sin", CPU, 0.3)
LOST = Fallback("total", 1.0, (PICK,), "not_loaded", reason="libcudnn.so.9 is missing")


def placement(fallback, allowed=(), before=None, saving=False, requested=CUDA):
    return fallbacks.placement(fallback, requested, allowed, before, saving=saving)


def partial(*nodes):
    return Fallback("partial", 0.4, nodes, "unsupported", partitions=2, copies=2)


@pytest.mark.parametrize(
    ("allowed", "status"),
    [((), "fail"), (("Hardmax",), "fail"), (("Hardmax", "blocks[0]/Sin"), "pass"), (("tête/*", "Sin"), "pass")],
)
def test_a_profile_allows_nodes_by_name_pattern_or_operator(allowed, status):
    assert placement(partial(PICK, WAVE), allowed).status == status


def test_a_baseline_passes_what_it_accepted_and_names_only_what_is_new():
    assert placement(partial(PICK), before=baseline()).status == "pass"
    finding = placement(partial(PICK, WAVE), before=baseline())
    assert finding.status == "fail"
    assert finding.details == ("New since the baseline:", "blocks[0]/Sin (Sin) on CPU, 30.0% of the time")


@pytest.mark.parametrize("excuse", [{"allowed": ("*",)}, {"saving": True}, {"before": baseline()}])
def test_nothing_excuses_a_provider_that_did_not_load(excuse):
    finding = placement(LOST, **excuse)
    assert finding.status == "fail"
    assert "libcudnn.so.9 is missing" in finding.details[0]


def test_a_profile_that_dropped_the_baselines_provider_fails():
    assert placement(Fallback("none"), before=baseline(), requested=CPU).status == "fail"


def test_no_evidence_fails_unless_the_baseline_had_none_either():
    unknown = Fallback("unknown", None, cause="no_evidence")
    statuses = [placement(unknown, before=before).status for before in (None, baseline(), baseline(verdict="unknown"))]
    assert statuses == ["fail", "fail", "warn"]


@pytest.mark.parametrize(("now", "before", "status"), [(5, 1, "pass"), (215, 200, "pass"), (225, 200, "fail")])
def test_memory_must_rise_past_both_the_tolerance_and_the_allocators_noise(now, before, status):
    assert figures.memory(now, before, 10, "the baseline").status == status
