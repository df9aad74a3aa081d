"""Hand-written command streams, for what Vela does not emit on demand."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from npu_streams import encode, pack

from toolchain.ethosu import DamagedPayload, MemoryFault, UnsupportedCommand, disassemble, isa, machine, simulate
from toolchain.ethosu.scaling import Scale

u65, u85 = partial(encode, isa.U55), partial(encode, isa.U85)
STOP = u85("OP_STOP")
DATA = bytes(range(1, 65))


def copy(source, destination, length, source_region=1, destination_region=1):
    return (
        u85("DMA0_SRC_REGION", region=source_region)
        + u85("DMA0_DST_REGION", region=destination_region)
        + u85("DMA0_SRC", source)
        + u85("DMA0_DST", destination)
        + u85("DMA0_LEN", length)
        + u85("OP_DMA_START")
    )


def run(commands, outputs, **options):
    return simulate(pack(commands + STOP, inputs=[(0, len(DATA))], outputs=outputs, **options), [DATA])


def test_the_log_has_a_line_for_each_operation():
    simulation = run(copy(4, 128, 8), [(128, 8)])
    assert simulation.outputs == [DATA[4:12]]
    assert simulation.operations == ["0x000020 OP_DMA_START: copy 8 bytes from scratch+0x4 to scratch+0x80"]


def test_unwritten_bytes_are_harmless_unless_they_reach_an_output():
    commands = copy(60, 128, 8) + copy(128, 160, 8)
    assert run(commands, [(160, 4)]).outputs == [DATA[60:]]
    with pytest.raises(MemoryFault, match=r"0x000020 OP_DMA_START read scratch\+0x40, which nothing wrote"):
        run(commands, [(160, 5)])


def test_an_output_that_nothing_wrote_is_a_fault():
    with pytest.raises(MemoryFault, match="output 0 is undefined"):
        run(b"", [(128, 1)])


def test_scratch_ends_where_the_payload_says():
    assert run(copy(0, 248, 8), [(248, 8)]).outputs == [DATA[:8]]
    with pytest.raises(MemoryFault, match="in a region of 0x100 bytes"):
        run(copy(0, 249, 8), [])


def test_fast_scratch_ends_where_the_caller_says():
    commands = copy(0, 1000, 8, destination_region=2) + copy(1000, 128, 8, source_region=2) + STOP
    payload = pack(commands, inputs=[(0, 8)], outputs=[(128, 8)])
    assert simulate(payload, [DATA[:8]], fast_scratch_bytes=1008).outputs == [DATA[:8]]
    with pytest.raises(MemoryFault, match="accesses fast"):
        simulate(payload, [DATA[:8]], fast_scratch_bytes=1007)


@pytest.mark.parametrize(("region", "message"), [(0, "read-only"), (3, "region 3, which the runtime does not provide")])
def test_only_scratch_regions_can_be_written(region, message):
    with pytest.raises(MemoryFault, match=message):
        run(copy(0, 0, 8, destination_region=region), [], weights=bytes(16))


def test_persistent_state_starts_from_its_image_and_zeros():
    blocks = {"persistent_size": (16).to_bytes(4, "little"), "persistent_init": b"abc"}
    assert run(copy(0, 128, 5, source_region=5), [(128, 5)], **blocks).outputs == [b"abc\0\0"]


def test_u65_spreads_rows_and_planes():
    commands = u65("DMA0_SRC_REGION", region=1) + u65("DMA0_DST_REGION", region=1, dimensions="3D")
    for register, value in {"SRC": 0, "DST": 128, "LEN": 2, "SIZE0": 2, "SIZE1": 2, "SKIP0": 3, "SKIP1": 12}.items():
        commands += u65(f"DMA0_{register}", value)
    outputs = [(128 + offset, 2) for offset in (0, 5, 16, 21)]
    assert b"".join(run(commands + u65("OP_DMA_START"), outputs, accelerator="ethos-u65-256").outputs) == DATA[:8]


def test_a_gather_index_must_not_pass_its_maximum():
    def gather(maximum):
        commands = u85("DMA0_SRC_REGION", region=1, indexed=1) + u85("DMA0_DST_REGION", region=1)
        settings = {"SRC": 0, "DST": 128, "LEN": 4, "SRC_STRIDE0": 4, "IDX_REGION": 0, "IDX": 0, "IDX_MAX": maximum}
        commands += b"".join(u85(f"DMA0_{register}", value) for register, value in settings.items())
        return run(commands + u85("OP_DMA_START"), [(128, 4)], weights=np.int32(3).tobytes())

    assert gather(3).outputs == [DATA[12:16]]
    with pytest.raises(MemoryFault, match="index 3 lies outside 0 to 2"):
        gather(2)


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (u85("OP_DMA_START") + STOP, "needs DMA0_SRC_REGION, which no command has set"),
        (u85("OP_IRQ"), "ends without OP_STOP"),
        (u85("DMA0_LEN")[:4], "ends inside the command"),
        (u85("OP_BRANCH", target=4) + STOP, "no command begins at its target"),
        (u85("OP_BRANCH", mode="IF_TRUE", target=8) + STOP, "no operation has produced its condition"),
        (u85("OP_BRANCH", target=0) + STOP, f"still loops after {machine.MAX_LOOP_ITERATIONS} iterations"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_senseless_stream_is_damaged(commands, message):
    with pytest.raises(DamagedPayload, match=message):
        simulate(pack(commands), [])


def test_an_unknown_command_is_listed_but_not_run():
    payload = pack(b"\x42\x00\x00\x00" + STOP)
    assert "0x000000   UNKNOWN <unknown command code 0x0042>\n0x000004 OP_STOP 0" in disassemble(payload)
    with pytest.raises(UnsupportedCommand, match="0x000000 UNKNOWN: unknown command code 0x0042"):
        simulate(payload, [])


def test_the_command_line_prints_a_disassembly_or_one_line_of_error(tmp_path):
    def disassemble_file(data):
        (tmp_path / "payload").write_bytes(data)
        command = [sys.executable, "-m", "toolchain.ethosu", tmp_path / "payload"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    payload = pack(copy(0, 128, 8) + STOP)
    assert disassemble_file(payload).stdout == disassemble(payload) + "\n"
    failure = disassemble_file(b"hello")
    assert failure.returncode == 1
    assert failure.stderr.endswith("not an Ethos-U payload: it does not begin with vela_bin_stream\n")


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("NATURAL", [-2, -1, 1, 2]),
        ("SYMMETRIC", [-2, -2, 1, 2]),
        ("TRUNCATE_TO_ZERO", [-1, -1, 1, 1]),
        ("FLOOR", [-2, -2, 1, 1]),
    ],
)
def test_rounding_of_quarters(rounding, expected):
    assert Scale(1, 2, rounding).apply(np.array([-7, -6, 5, 6])).tolist() == expected


def test_double_rounding_equals_rounding_twice():
    values, multiplier = np.arange(-3000, 3000), 1518500250
    first = (values * multiplier + (1 << 30)) >> 31
    twice = np.sign(first) * ((np.abs(first) + 2) >> 2)
    assert Scale(multiplier, 33, "DOUBLE_SYMMETRIC").apply(values).tolist() == twice.tolist()
    assert Scale(multiplier, 33, "NATURAL").apply(values).tolist() != twice.tolist()


def test_a_product_beyond_64_bits_is_exact():
    values, multiplier = [(1 << 39) - 1, -(1 << 39), 12345], (1 << 32) - 5
    expected = [(value * multiplier + (1 << 39)) >> 40 for value in values]
    assert Scale(multiplier, 40, "NATURAL").apply(np.array(values)).tolist() == expected
