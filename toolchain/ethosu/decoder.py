"""Turns the bytes of a command stream into commands, and commands into text.

Decoding accepts what it does not understand, so that a disassembly can show it. Executing it is the error.
"""

from dataclasses import dataclass

from . import isa
from .errors import DamagedPayload
from .payload import Payload, read_payload


@dataclass(frozen=True, slots=True)
class Command:
    offset: int  # in bytes from the first command, as branches count
    name: str
    numbers: dict[str, int]
    modes: dict[str, str]
    unknown: str = ""  # what could not be decoded

    @property
    def is_operation(self) -> bool:
        return self.name.startswith("OP_") and self.name != "OP_SCALAR"

    @property
    def title(self) -> str:
        """How the log and errors name this command."""
        return f"{self.offset:#08x} {self.name} {self.modes.get('mode', '')}".rstrip()

    def __str__(self) -> str:
        words = [mode if name == "mode" else f"{name}={mode}" for name, mode in self.modes.items()]
        for name, number in self.numbers.items():
            text = f"{number:#x}" if name == "target" or "_BASE" in self.name else str(number)
            words.append(text if name == "value" else f"{name}={text}")
        if self.unknown:
            words.append(f"<{self.unknown}>")
        return f"{self.offset:#08x} {'' if self.is_operation else '  '}{self.name} {' '.join(words)}".rstrip()


def to_signed(number: int, bits: int) -> int:
    """Reads the low bits of a number as two's complement."""
    half = 1 << (bits - 1)
    return (number + half) % (2 * half) - half


def decode(payload: Payload) -> list[Command]:
    instructions = isa.U85 if payload.hardware.is_u85 else isa.U55
    stream = payload.commands
    commands = []
    offset = 0
    while offset < len(stream):
        code = int.from_bytes(stream[offset : offset + 2], "little")
        end = offset + (8 if code & isa.LONG else 4)
        if end > len(stream):
            raise DamagedPayload(f"the command stream ends inside the command at {offset:#08x}")
        if code in instructions:
            name, layout = instructions[code]
            commands.append(_decode_fields(offset, name, layout, int.from_bytes(stream[offset + 2 : end], "little")))
        else:
            commands.append(Command(offset, "UNKNOWN", {}, {}, f"unknown command code {code:#06x}"))
        offset = end
    return commands


def _decode_fields(offset: int, name: str, layout: isa.Layout, bits: int) -> Command:
    numbers, modes, unknown = {}, {}, ""
    for field in layout:
        number = bits >> field.low_bit & ((1 << field.width) - 1)
        bits ^= number << field.low_bit
        if field.modes is None:
            numbers[field.name] = number
        elif number in field.modes:
            modes[field.name] = field.modes[number]
        else:
            unknown = f"unknown {field.name} {number}"
    if layout is isa.ADDRESS:  # Signed, since U55 reverses a feature map with a negative stride.
        numbers = {"value": to_signed(numbers["high"] << 32 | numbers["low"], 40)}
    if bits:
        unknown = f"reserved bits {bits:#x} are set"
    return Command(offset, name, numbers, modes, unknown)


def disassemble(payload: bytes) -> str:
    """Lists a payload's memory, its arguments and its commands, one a line."""
    contents = read_payload(payload)
    lines = [f"; {contents.accelerator}: {len(contents.weights)} bytes of weights, {contents.scratch_size} of scratch"]
    for kind, arguments in ("input", contents.inputs), ("output", contents.outputs):
        for index, argument in enumerate(arguments):
            lines.append(
                f"; {kind} {index}: {'x'.join(map(str, argument.shape))} of {8 * argument.element_size} bits"
                f" at {argument.offset:#x} in region {argument.region}"
            )
    return "\n".join(lines + [str(command) for command in decode(contents)])
