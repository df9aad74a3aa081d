"""Damage to a payload changes its output or raises a SimulatorError, and never anything else."""

import contextlib
import functools

import numpy as np
import pytest
from npu_layers import Layers
from npu_streams import commands_named, edit, overwrite
from npu_vela import U85, compile_tosa

from toolchain.ethosu import (
    DamagedPayload,
    MemoryFault,
    SimulatorError,
    UnsupportedCommand,
    WrongInputs,
    disassemble,
    read_payload,
    simulate,
)
from toolchain.ethosu.weight_codec import decode_fast, decode_standard

ACCELERATORS = ["ethos-u55-128", "ethos-u65-512", "ethos-u85-512"]
each_accelerator = pytest.mark.parametrize("accelerator", ACCELERATORS)


@functools.cache
def convolution(accelerator):
    layers = Layers(np.random.default_rng(0), u85=accelerator in U85)
    graph, x = layers.graph, layers.input((1, 6, 6, 16), "int8")
    weights = graph.const(layers.array((16, 3, 3, 16), "int8"), "int8")
    sums = graph.convolve("CONV2D", x, weights, np.arange(16), (1, 6, 6, 16), [1] * 4, [1, 1], [1, 1])
    graph.output(graph.rescale(sums, 0.1, "int16"))
    return compile_tosa(graph.serialize(), accelerator, "Sram_Only"), [graph.inputs[0].tobytes()]


def network(accelerator):
    layers = Layers(np.random.default_rng(4), u85=accelerator in U85)
    x = layers.input((1, 6, 6, 8), "int8")
    steps = [layers.depthwise, layers.add, layers.table, layers.conv, layers.average_pool, layers.resize]
    for step in steps + ([layers.gather, layers.argmax, layers.branch] if layers.u85 else []):
        x = step(x)
    layers.graph.output(x)
    return compile_tosa(layers.graph.serialize(), accelerator), [array.tobytes() for array in layers.graph.inputs]


def outcome(payload, inputs):
    try:
        return simulate(payload, inputs).outputs
    except SimulatorError as error:
        return error


def flip(payload, offset, bit):
    return overwrite(payload, offset, bytes([payload[offset] ^ 1 << bit]))


def constants_at(payload, register):
    return payload.index(read_payload(payload).weights) + commands_named(payload, register)[0].numbers["value"]


@each_accelerator
def test_a_flipped_weight_is_noticed(accelerator):
    payload, inputs = convolution(accelerator)
    sound, start = simulate(payload, inputs).outputs, constants_at(payload, "WEIGHT_BASE")
    for offset in range(start + 100, start + 900, 37):
        assert outcome(flip(payload, offset, offset % 8), inputs) != sound


@each_accelerator
@pytest.mark.parametrize("byte", [1, 7, 8, 11, 17])
def test_a_flipped_bias_or_scale_is_noticed(accelerator, byte):
    payload, inputs = convolution(accelerator)
    damaged = flip(payload, constants_at(payload, "SCALE_BASE") + byte, 4)
    assert outcome(damaged, inputs) != simulate(payload, inputs).outputs


@each_accelerator
@pytest.mark.parametrize("register", ["IFM_BASE0", "OFM_BASE0", "WEIGHT_BASE", "SCALE_BASE", "IFM_STRIDE_Y"])
def test_a_flipped_address_is_noticed(accelerator, register):
    payload, inputs = convolution(accelerator)
    sound, address = simulate(payload, inputs).outputs, commands_named(payload, register)[0].numbers["value"]
    for bit in 0, 4, 9, 20, 39:
        assert outcome(edit(payload, register, value=address ^ 1 << bit), inputs) != sound


@each_accelerator
def test_an_access_outside_scratch_names_its_command(accelerator):
    payload, inputs = convolution(accelerator)
    damaged = edit(payload, "IFM_BASE0", value=read_payload(payload).scratch_size - 6 * 6 * 16 + 1)
    with pytest.raises(MemoryFault, match=f"{commands_named(payload, 'OP_CONV')[0].title}: accesses scratch"):
        simulate(damaged, inputs)


@each_accelerator
def test_an_unwritten_read_that_reaches_the_output_names_its_command(accelerator):
    payload, inputs = convolution(accelerator)
    with pytest.raises(
        MemoryFault, match=r"output 0 is undefined: 0x\w+ OP_CONV read fast\+0x\w+, which nothing wrote"
    ):
        simulate(edit(payload, "IFM_REGION", value=2), inputs)


def test_a_huge_operation_is_refused_before_it_is_attempted():
    payload, inputs = convolution("ethos-u55-128")
    for register in "OFM_HEIGHT_M1", "OFM_WIDTH_M1", "OFM_DEPTH_M1":
        payload = edit(payload, register, value=0xFFFF)
    with pytest.raises(DamagedPayload, match="no region could hold"):
        simulate(payload, inputs)


@pytest.mark.parametrize(
    ("register", "change", "message"),
    [
        ("ACTIVATION", {"function": "TANH"}, "built-in activation TANH"),
        ("ACTIVATION", {"function": 2}, "ACTIVATION: unknown function 2"),
        ("OFM_PRECISION", {"storage": "TILE3X1"}, "OP_CONV: OFM has the storage mode TILE3X1"),
        ("KERNEL_STRIDE", {"subkernel": 1}, "unknown subkernel 1"),
    ],
)
def test_a_mode_is_never_guessed(register, change, message):
    payload, inputs = convolution("ethos-u85-512")
    with pytest.raises(UnsupportedCommand, match=message):
        simulate(edit(payload, register, **change), inputs)


def test_wrong_inputs_are_described():
    payload, inputs = convolution("ethos-u55-128")
    with pytest.raises(WrongInputs, match="takes 1 inputs, but got 2"):
        simulate(payload, inputs * 2)
    with pytest.raises(WrongInputs, match="input 0 has 575 bytes, but the payload takes 576"):
        simulate(payload, [inputs[0][1:]])


def test_every_truncation_is_reported():
    payload, _ = convolution("ethos-u55-128")
    for length in range(len(payload)):
        with pytest.raises(DamagedPayload):
            read_payload(payload[:length])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@each_accelerator
def test_fuzzed_payloads_raise_only_simulator_errors(accelerator):
    payload, inputs = network(accelerator)
    rng = np.random.default_rng(0)
    commands_end = payload.index(b"weight_data")
    kinds = set()
    for _ in range(500):
        damaged = payload
        for _ in range(rng.integers(1, 4)):
            offset = rng.integers(rng.choice([commands_end, commands_end, len(payload)]))
            damaged = (
                flip(damaged, offset, rng.integers(8)) if rng.random() < 0.7 else overwrite(damaged, offset, b"\xff")
            )
        kinds.add(type(outcome(damaged, inputs)))
        with contextlib.suppress(SimulatorError):
            disassemble(damaged)
    assert kinds >= {list, DamagedPayload, MemoryFault, UnsupportedCommand}


@pytest.mark.parametrize("decode", [decode_standard, decode_fast])
def test_noise_is_no_weight_stream(decode):
    rng = np.random.default_rng(0)
    for length in rng.integers(0, 400, 500):
        with pytest.raises(DamagedPayload):
            decode(rng.bytes(length), 100_000)
