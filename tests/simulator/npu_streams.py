"""Writes payloads by hand, and edits those that Vela wrote."""

import struct

from toolchain.ethosu import isa, read_payload
from toolchain.ethosu.decoder import decode


def pack(commands, *, accelerator="ethos-u85-128", weights=b"", scratch_size=256, inputs=(), outputs=(), **blocks):
    """A vela_bin_stream. Each input and output is an offset and a number of bytes."""
    _, product, macs = accelerator.split("-")
    config = ["u55", "u65", "u85"].index(product) << 28 | int(macs).bit_length() - 1
    words = len(commands) // 4
    header = b"COP1" + struct.pack("<III", 1, config, 0) + struct.pack("<BBH", 2, words >> 16, words & 0xFFFF)
    return pack_blocks(header + commands, weights, scratch_size, inputs, outputs, **blocks)


def pack_blocks(cmd_data, weights, scratch_size, inputs, outputs, **more):
    def arguments(places):
        rows = [struct.pack("<9i", 1, 1, 1, 1, 1, size, 1, offset, 1) for offset, size in places]
        return struct.pack("<i", len(rows)) + b"".join(rows)

    blocks = {
        "vela_bin_stream": b"",
        "cmd_data": cmd_data,
        "weight_data": weights,
        "scratch_size": struct.pack("<I", scratch_size),
        **more,
        "inputs": arguments(inputs),
        "outputs": arguments(outputs),
        "vela_end_stream": b"",
    }
    return b"".join(
        struct.pack("<16sI12x", name.encode(), len(data)) + data + bytes(-len(data) % 16)
        for name, data in blocks.items()
    )


def encode(instructions, name, value=0, **fields):
    """One command. Fields that are not given are zero."""
    code, layout = next((code, layout) for code, (known, layout) in instructions.items() if known == name)
    fields = {"high": value >> 32, "low": value, "value": value, **fields}
    bits = 0
    for field in layout:
        number = fields.get(field.name, 0)
        if isinstance(number, str):
            number = next(key for key, mode in field.modes.items() if mode == number)
        bits |= number % (1 << field.width) << field.low_bit
    return struct.pack("<H", code) + bits.to_bytes(6 if code & isa.LONG else 2, "little")


def commands_named(payload, name):
    return [command for command in decode(read_payload(payload)) if command.name == name]


def overwrite(payload, offset, data):
    return payload[:offset] + data + payload[offset + len(data) :]


def edit(payload, name, **changes):
    """Changes fields of the first command of a name."""
    contents, command = read_payload(payload), commands_named(payload, name)[0]
    instructions = isa.U85 if contents.hardware.is_u85 else isa.U55
    encoded = encode(instructions, name, **(command.numbers | command.modes | changes))
    return overwrite(payload, payload.index(contents.commands) + command.offset, encoded)
