"""A wrong artifact, put in by hand, is caught and laid at the right step's door."""

import io
import struct

import numpy as np
import pytest
from support.space import Space
from support.stages import verdict_after_tampering

from toolchain.ethosu import read_payload

MODELS = """
def flat():
    return nn.Linear(16, 16)

CASES = {
    "linear": Case(flat, lambda: torch.randn(4, 16)),
    "pool": Case(nn.AdaptiveAvgPool2d(1), lambda: torch.rand(2, 3, 4, 4)),
    "waived": Case(flat, lambda: torch.randn(4, 16), waive={"compiler": "trusted"}),
}
"""
SET_IFM_BASE = struct.pack("<H", 0x4000)


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tampering")
    space = Space(folder / "space", folder / "cache")
    space.model(MODELS)
    return space


def with_first_value(change):
    def changed(data):
        arrays = dict(np.load(io.BytesIO(data)))
        arrays["0_0"].flat[0] = change(arrays["0_0"].flat[0])
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        return buffer.getvalue()

    return changed


def flipping(find, bits):
    def flipped(payload):
        damaged = bytearray(payload)
        damaged[find(payload)] ^= bits
        return bytes(damaged)

    return flipped


def in_constants(offset):
    def find(payload):
        weights = bytes(read_payload(payload).weights)
        return payload.index(weights) + offset % len(weights)

    return find


def input_address(payload):
    start = payload.index(b"COP1")
    return next(at for at in range(start, len(payload), 4) if payload[at : at + 2] == SET_IFM_BASE) + 4


@pytest.mark.parametrize("target", ["u55", "u85"])
@pytest.mark.parametrize(
    ("find", "bits"),
    [(in_constants(-100), 0x10), (in_constants(8), 0x10), (input_address, 0x10)],
    ids=["weight", "scale", "address"],
)
def test_one_flipped_bit_in_a_payload_is_the_compilers_fault(space, target, find, bits):
    result = verdict_after_tampering(space, f"net:linear:{target}", "compile", "delegate-0.vela", flipping(find, bits))
    assert (result["verdict"], result["blame"]) == ("fail", "compiler")


def test_a_program_that_never_finished_does_not_pass_on_a_waiver(space):
    result = verdict_after_tampering(space, "net:waived:u55", "compile", "delegate-0.vela", lambda data: data[:200])
    assert (result["verdict"], result["blame"], result["ran_on"]) == ("fail", "compiler", None)


@pytest.mark.parametrize("change", [lambda value: value + 0.01, lambda value: np.nan], ids=["off", "nan"])
@pytest.mark.parametrize(
    ("selector", "stage", "name", "blame"),
    [
        ("net:pool:tosa-fp", "rewrite", "rewritten.npz", "rewrite"),
        ("net:linear:tosa-fp", "execute", "reference.npz", "lowering"),
        ("net:linear:vgf-fp", "execute", "compiled.npz", "compiler"),
        ("net:linear:vgf-int", "execute", "compiled.npz", "compiler"),
    ],
)
def test_one_wrong_value_is_enough(space, selector, stage, name, blame, change):
    result = verdict_after_tampering(space, selector, stage, name, with_first_value(change))
    assert (result["verdict"], result["blame"]) == ("fail", blame)
