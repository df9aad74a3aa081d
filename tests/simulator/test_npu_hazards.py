"""The hazard check finds Vela's races and planted ones, the search cures them, and right streams are left alone."""

import functools
import itertools

import numpy as np
import pytest
from npu_layers import Layers
from npu_networks import draw_network
from npu_streams import commands_named, edit, encode, overwrite, pack
from npu_tosa import PROPAGATE
from npu_vela import assert_matches_reference, compile_tosa, outcome

from toolchain.ethosu import UnsupportedCommand, find_hazards, isa, read_payload
from toolchain.ethosu.memory import Span, place_name
from toolchain.ethosu.overlap import shared_place

FAMILIES = U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"
SMALL_U55 = "ethos-u55-32"


def graph_of(recipe):
    layers = Layers(np.random.default_rng(0), u85=False)
    layers.graph.output(recipe(layers))
    return layers.graph


def kinds(payload):
    return {hazard.kind for hazard in find_hazards(payload)}


def convolution(layers, x, depth, kernel=3, stride=1):
    shape = (1, (x.shape[1] - 1) // stride + 1, x.shape[2], depth)
    weights = layers.graph.const(layers.array((depth, kernel, kernel, x.shape[3]), "int8"), "int8")
    geometry = [kernel // 2] * 4, [stride, 1], [1, 1]
    sums = layers.graph.convolve("CONV2D", x, weights, np.zeros(depth), shape, *geometry)
    return layers.graph.rescale(sums, 1 / (100 * kernel * x.shape[3] ** 0.5), x.dtype)


def sliced_product(layers, starts=(32, 0), size=10):
    graph, shape = layers.graph, (1, size, size, 32)
    y = convolution(layers, layers.input((1, size, size, 16), "int8"), 64)
    halves = [graph.op("SLICE", [y, graph.dims(0, 0, 0, start), graph.dims(*shape)], shape=shape) for start in starts]
    return graph.rescale(graph.binary("MUL", *halves, dtype="int32"), 1 / 100, "int8")


def transposed_square(layers):
    x = layers.graph.op("TRANSPOSE", [layers.input((1, 14, 14, 24), "int8")], [0, 2, 1, 3])
    return layers.graph.op("MAX_POOL2D", [x], [1, 1], [1, 1], [0] * 4, PROPAGATE)


def rows_skipped(layers):
    return convolution(layers, convolution(layers, layers.input((1, 27, 13, 3), "int16"), 16), 16, kernel=1, stride=2)


@pytest.mark.parametrize(
    ("accelerator", "recipe"),
    [(U55, sliced_product), (U65, sliced_product), (U65, transposed_square), (U55, rows_skipped)],
)
def test_a_block_dependency_that_vela_sets_too_high_is_lowered_no_further_than_it_must_be(accelerator, recipe):
    graph = graph_of(recipe)
    racy = compile_tosa(graph.serialize(), accelerator)
    (hazard,) = find_hazards(racy)
    assert hazard.kind == "block dependency"
    repaired, examined, _ = outcome(graph.serialize(), accelerator)
    assert (repaired.sites, examined.faults) == ((), ())
    assert [applied.node for applied in examined.held_back] == [f"the command at {hazard.offset:#08x}"]
    cured = examined.build.payload
    (place,) = np.flatnonzero(np.frombuffer(racy, np.uint8) != np.frombuffer(cured, np.uint8))
    assert not find_hazards(cured)
    assert find_hazards(overwrite(cured, place, bytes([cured[place] + 1])))
    assert_matches_reference(graph, accelerator, workarounds=True)


def test_a_block_dependency_is_lowered_on_a_u85():
    """The seed draws a 1x1 convolution with a stride of 2."""
    graph, options = draw_network(118)
    assert options[0] == "ethos-u85-512" and kinds(compile_tosa(graph.serialize(), *options)) == {"block dependency"}
    examined = outcome(graph.serialize(), *options).examined
    assert examined.held_back and not examined.faults and not find_hazards(examined.build.payload)


@pytest.mark.parametrize(("accelerator", "starts"), [(U55, (0, 32)), (U65, (0, 32)), (U85, (32, 0))])
def test_the_twin_of_the_sliced_product_keeps_velas_bytes(accelerator, starts):
    tosa = graph_of(functools.partial(sliced_product, starts=starts)).serialize()
    _, examined, _ = outcome(tosa, accelerator)
    assert (examined.build.payload, examined.faults) == (compile_tosa(tosa, accelerator), ())


def scatter_of_one_row(layers):
    graph = layers.graph
    inputs = [layers.input((1, 8, 16), "int8"), graph.input(np.int32([[6]])), layers.input((1, 1, 16), "int8")]
    rows = [graph.op("SCATTER", inputs), graph.dims(0, 4, 0), graph.dims(1, 4, 16)]
    return layers.negate(graph.op("SLICE", rows, shape=(1, 4, 16)))


def one_table_around_a_transpose(layers):
    graph = layers.graph
    table = graph.const(layers.array(256, "int8"), "int8")
    x = graph.op("TABLE", [layers.input((1, 8, 8, 8), "int8"), table])
    x = graph.op("TRANSPOSE", [x], [0, 1, 3, 2])
    graph.output(x)
    return graph.op("TABLE", [x, table])


@pytest.mark.parametrize(
    ("accelerator", "recipe", "kind"),
    [(U85, scatter_of_one_row, "wait"), (SMALL_U55, one_table_around_a_transpose, "table")],
)
def test_the_search_cures_a_hazard_in_a_graph_whose_values_are_right(accelerator, recipe, kind):
    graph = graph_of(recipe)
    assert_matches_reference(graph, accelerator)
    assert kinds(compile_tosa(graph.serialize(), accelerator)) == {kind}
    repaired, examined, _ = outcome(graph.serialize(), accelerator)
    assert repaired.sites and not find_hazards(examined.build.payload)
    assert_matches_reference(graph, accelerator, workarounds=True)


@functools.cache
def right_stream(accelerator):
    """Two convolutions with a table each, and a product whose second input is the result before it."""

    def recipe(layers):
        x = layers.input((1, 8, 8, 16), "int8")
        y = layers.table(convolution(layers, x, 32))
        y = layers.graph.op("TABLE", [convolution(layers, y, 16), layers.graph.const(np.arange(-128, 128), "int8")])
        z = layers.graph.op("MAX_POOL2D", [y], [3, 3], [1, 1], [1] * 4, PROPAGATE)
        layers.graph.output(z)  # Or a U85 would chain the pool to the product.
        return layers.graph.rescale(layers.graph.binary("MUL", x, z, dtype="int32"), 1 / 100, "int8")

    payload = compile_tosa(graph_of(recipe).serialize(), accelerator)
    assert not find_hazards(payload)
    return payload


def instructions(accelerator):
    return isa.U85 if accelerator == U85 else isa.U55


def with_each(payload, name, replacement):
    start = payload.index(read_payload(payload).commands)
    for command in commands_named(payload, name):
        payload = overwrite(payload, start + command.offset, replacement)
    return payload


@pytest.mark.parametrize("accelerator", FAMILIES)
def test_a_kernel_that_does_not_wait_for_its_weights_or_table_is_found(accelerator):
    nothing = encode(instructions(accelerator), "OP_PMU_MASK")
    hazards = find_hazards(with_each(right_stream(accelerator), "OP_DMA_WAIT", nothing))
    assert {hazard.kind for hazard in hazards} == {"wait"}
    assert all(hazard.description.endswith("no DMA_WAIT holds it back") for hazard in hazards)


@pytest.mark.parametrize("accelerator", FAMILIES)
def test_too_high_a_block_dependency_is_found_for_both_inputs(accelerator):
    highest = encode(instructions(accelerator), "BLOCKDEP", 7 if accelerator == U85 else 3)
    hazards = find_hazards(with_each(right_stream(accelerator), "BLOCKDEP", highest))
    assert {hazard.kind for hazard in hazards} == {"block dependency"}
    assert {hazard.description.split(" its ")[1].split()[0] for hazard in hazards} == {"IFM", "IFM2"}


@pytest.mark.parametrize("accelerator", FAMILIES)
@pytest.mark.parametrize("register", ["OFM_BASE0", "OFM_STRIDE_C", "WEIGHT_BASE", "WEIGHT_LENGTH", "DMA0_DST"])
def test_a_misaligned_register_is_found(accelerator, register):
    payload = right_stream(accelerator)
    value = commands_named(payload, register)[0].numbers["value"]
    if register == "DMA0_DST":  # Only the internal RAM has this demand on every NPU.
        value = read_payload(payload).hardware.internal_bytes - 2048
    assert "alignment" in kinds(with_each(payload, register, encode(instructions(accelerator), register, value + 8)))


@pytest.mark.parametrize("accelerator", FAMILIES)
def test_a_table_that_was_not_loaded_is_found(accelerator):
    elsewhere = {"table": 7} if accelerator == U85 else {"function": "TABLE_7"}
    assert kinds(edit(right_stream(accelerator), "ACTIVATION", **elsewhere)) == {"table"}


@pytest.mark.parametrize(("accelerator", "is_hazard"), [(SMALL_U55, True), (U55, False)])
def test_only_a_small_u55_may_overwrite_a_table_that_is_in_use(accelerator, is_hazard):
    payload = with_each(right_stream(accelerator), "BLOCKDEP", encode(isa.U55, "BLOCKDEP", 1))
    assert ("table" in kinds(payload)) == is_hazard


@pytest.mark.parametrize("accelerator", FAMILIES)
@pytest.mark.parametrize(("rows", "expected"), [(-1, set()), (0, set()), (1, {"overwrite"})])
def test_an_output_may_lie_on_its_input_but_not_ahead_of_it(accelerator, rows, expected):
    payload = negation(accelerator)
    for register, row in ("IFM_BASE0", 1), ("IFM2_BASE0", 1), ("OFM_BASE0", 1 + rows):
        payload = with_each(payload, register, encode(instructions(accelerator), register, row * 64 * 16))
    assert kinds(payload) == expected


@functools.cache
def negation(accelerator):
    graph = graph_of(lambda layers: layers.negate(layers.input((1, 160, 64, 16), "int8")))
    return compile_tosa(graph.serialize(), accelerator)


def copy(accelerator, source, destination):
    """The commands of a transfer of 16 bytes within scratch."""
    command = functools.partial(encode, instructions(accelerator))
    regions = command("DMA0_SRC_REGION", region=1) + command("DMA0_DST_REGION", region=1)
    places = command("DMA0_SRC", source) + command("DMA0_DST", destination) + command("DMA0_LEN", 16)
    return regions + places + command("OP_DMA_START")


@pytest.mark.parametrize("accelerator", FAMILIES)
@pytest.mark.parametrize("deed", ["reads", "writes"])
def test_a_transfer_that_does_not_wait_for_the_last_kernel_is_found(accelerator, deed):
    contents, command = read_payload(right_stream(accelerator)), functools.partial(encode, instructions(accelerator))
    result, free = contents.outputs[-1].offset, contents.scratch_size + 16 - contents.scratch_size % 16
    transfer = copy(accelerator, *((result, free) if deed == "reads" else (free, result)))

    def hazards(wait):
        stream = contents.commands[:-4] + wait + transfer + command("OP_STOP")
        return [hazard.description for hazard in find_hazards(pack(stream, accelerator=accelerator))]

    for too_little in b"", command("OP_KERNEL_WAIT", 1), command("OP_DMA_WAIT", 0):
        (description,) = hazards(too_little)
        assert f"OP_DMA_START {deed} scratch" in description and "no KERNEL_WAIT" in description
    assert not hazards(command("OP_KERNEL_WAIT", 0))


@pytest.mark.parametrize(("accelerator", "in_flight"), [(U55, 1), (U65, 2), (U85, 4)])
def test_a_transfer_races_only_with_as_many_as_can_be_in_flight(accelerator, in_flight):
    for distance in range(1, 6):
        others = b"".join(copy(accelerator, 0, 64 + 16 * number) for number in range(distance - 1))
        stream = copy(accelerator, 0, 16) + others + copy(accelerator, 16, 32)
        assert bool(find_hazards(pack(stream, accelerator=accelerator))) == (distance < in_flight)


def test_a_race_from_one_turn_of_a_loop_into_the_next_is_found():
    wait, again = encode(isa.U85, "OP_DMA_WAIT"), encode(isa.U85, "OP_BRANCH", mode="IF_TRUE", target=0)
    body, stop = copy(U85, 16, 32) + wait + copy(U85, 0, 16), encode(isa.U85, "OP_STOP")
    assert not find_hazards(pack(body + stop))
    assert not find_hazards(pack(body + wait + again + stop))
    assert kinds(pack(body + again + stop)) == {"wait"}


def test_a_stream_with_an_unknown_command_is_not_called_free_of_hazards():
    with pytest.raises(UnsupportedCommand):
        find_hazards(pack(b"\xff\x03\0\0"))


def test_spans_share_a_byte_exactly_if_their_sets_of_bytes_do():
    chance, outcomes = np.random.default_rng(0), []

    def draw():
        shape, strides = chance.integers(1, 5, 3).tolist(), chance.integers(-30, 30, 3).tolist()
        span = Span(
            1, int(chance.integers(300, 340)), tuple(shape), tuple(strides), np.dtype(chance.choice(["i1", "i2"]))
        )
        indices = itertools.product(*map(range, (*shape, span.dtype.itemsize)))
        return span, {place_name(1, span.address + int(np.dot(index, (*strides, 1)))) for index in indices}

    for _ in range(400):
        (first, first_bytes), (second, second_bytes) = draw(), draw()
        outcomes.append(place := shared_place([first], [second]))
        assert place in (first_bytes & second_bytes or {None})
    assert 50 < outcomes.count(None) < 350
