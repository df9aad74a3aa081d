"""Where the NPU, given Vela's commands, does not do what TOSA defines. docs/simulator.md lists the same cases."""

import numpy as np
import pytest
from npu_tosa import Graph
from npu_vela import assert_matches_reference, compile_tosa, reference, simulate_like

from toolchain.ethosu import UnsupportedCommand, simulate


def both_results(graph, accelerator):
    tosa = graph.serialize()
    expected = reference(tosa, graph.inputs)
    return simulate_like(expected, compile_tosa(tosa, accelerator), graph.inputs)[1][0].tolist(), expected[0].tolist()


def test_a_narrowing_cast_saturates_on_u55_but_wraps_on_u85():
    graph = Graph()
    graph.output(graph.op("CAST", [graph.input(np.int32([5, 130, -300]))], dtype="int8"))
    assert both_results(graph, "ethos-u55-128") == ([5, 127, -128], [5, -126, -44])
    assert both_results(graph, "ethos-u85-128") == ([5, -126, -44], [5, -126, -44])


def test_a_right_shift_always_rounds_on_u55():
    graph = Graph()
    values, amounts = graph.input(np.int32([4, 7, -5])), graph.input(np.int32([2, 2, 2]))
    graph.output(graph.binary("ARITHMETIC_RIGHT_SHIFT", values, amounts, False))
    assert both_results(graph, "ethos-u55-128") == ([1, 2, -1], [1, 1, -2])
    assert both_results(graph, "ethos-u85-128") == ([1, 1, -2], [1, 1, -2])


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-128"])
def test_a_product_shifted_by_more_than_31_rounds_twice(accelerator):
    graph = Graph()
    a, b = graph.input(np.int32([7, 5, -9])), graph.input(np.int32([1 << 29] * 3))
    graph.output(graph.op("MUL", [a, b, graph.const(33, "int8")]))
    assert both_results(graph, accelerator) == ([1, 0, -1], [0, 0, -1])


@pytest.mark.parametrize(("wide", "narrow"), [("int32", "int8"), ("int32", "int16"), ("int16", "int8")])
def test_with_workarounds_a_narrowing_cast_wraps(wide, narrow):
    graph, limits = Graph(), np.iinfo(wide)
    values = np.array([5, 127, 128, -129, -300, limits.min, limits.max], wide)
    graph.output(graph.op("CAST", [graph.input(values)], dtype=narrow))
    assert_matches_reference(graph, "ethos-u55-128", workarounds=True)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_with_workarounds_a_right_shift_does_not_round(dtype, constant):
    graph, amounts = Graph(), np.array([2, 2, 2, 0, 1, 7, 7], dtype)
    values = graph.input(np.array([4, 7, -5, -3, -1, 127, -128], dtype))
    amounts = graph.const(amounts, dtype) if constant else graph.input(amounts)
    graph.output(graph.binary("ARITHMETIC_RIGHT_SHIFT", values, amounts, False))
    assert_matches_reference(graph, "ethos-u55-128", workarounds=True)


def test_a_division_by_zero_is_not_given_a_value():
    graph = Graph()
    graph.output(graph.binary("INTDIV", graph.input(np.int32([6, 7])), graph.input(np.int32([3, 0]))))
    with pytest.raises(UnsupportedCommand, match="OP_ELEMENTWISE DIV divided by zero"):
        simulate(compile_tosa(graph.serialize(), "ethos-u85-128"), [array.tobytes() for array in graph.inputs])
