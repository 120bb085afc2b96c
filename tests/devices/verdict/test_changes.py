from hypothesis import given
from hypothesis import strategies as st

from boardfit.devices.verdict import newly_fallen
from boardfit.spec.fallback import CPU, Fallback, FallenNode, IntegerUse


def fallen(*nodes, in_float=()):
    def built(pairs):
        return tuple(FallenNode(name, op, CPU, 0.1, harmless=op == "Shape") for name, op in pairs)

    return Fallback("partial", nodes=built(nodes), int8=IntegerUse(9, 0, built(in_float)))


def names(before, after):
    return [node.name for node in newly_fallen(before, after)]


def test_a_second_node_of_an_accepted_operator_is_new():
    assert names(fallen(("a", "Sin")), fallen(("b", "Sin"), ("a", "Sin"))) == ["b"]


def test_a_renumbered_node_is_not_new_and_another_operator_under_its_name_is():
    assert names(fallen(("node_7", "Sin")), fallen(("node_9", "Sin"))) == []
    assert names(fallen(("node_7", "Sin")), fallen(("node_7", "Erf"))) == ["node_7"]


def test_shape_arithmetic_is_never_new_and_a_layer_now_in_float_is():
    assert names(fallen(), fallen(("s", "Shape"), in_float=[("conv", "Conv")])) == ["conv"]


nodes = st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from(["Sin", "Erf"])), max_size=6)


@given(nodes, nodes)
def test_exactly_the_added_number_of_nodes_is_new(accepted, added):
    assert len(names(fallen(*accepted), fallen(*added, *accepted))) == len(added)


def test_a_swap_or_lost_evidence_is_new_though_it_names_no_node():
    swapped, unknown = Fallback("total", 1.0, cause="swapped"), Fallback("unknown", None)
    assert names(Fallback("none"), swapped) == names(Fallback("none"), unknown) == ["the whole model"]
    assert names(unknown, unknown) == []
