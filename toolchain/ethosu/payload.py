"""The container around a command stream: ExecuTorch's `vela_bin_stream`, and within it the driver's COP1 header."""

import math
import struct
from dataclasses import dataclass

from .accelerator import Accelerator
from .errors import DamagedPayload, OverLimit, UnsupportedCommand

MAX_REGION_BYTES = 1 << 28

_BLOCK_HEADER = struct.Struct("<16sIB11x")  # name, length, whether the data lies outside the payload
_ARGUMENT = struct.Struct("<9i")  # six dimensions, element size, offset, region
_FIRST_BLOCK, _LAST_BLOCK = "vela_bin_stream", "vela_end_stream"
_REQUIRED_BLOCKS = ("cmd_data", "weight_data", "scratch_size", "inputs", "outputs")
_KNOWN_BLOCKS = {_FIRST_BLOCK, _LAST_BLOCK, "persistent_size", "persistent_init", *_REQUIRED_BLOCKS}
_ACTION_CONFIG, _ACTION_COMMANDS, _ACTION_NOP = 1, 2, 5


@dataclass(frozen=True)
class Argument:
    """Where an input or output of the delegate lies."""

    shape: tuple[int, ...]
    element_size: int
    offset: int
    region: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.element_size


@dataclass(frozen=True)
class Payload:
    hardware: Accelerator
    commands: bytes  # without the driver's header
    weights: bytes  # all constants: compressed weights, scales, tables and constant feature maps
    scratch_size: int
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    persistent_size: int = 0
    persistent_init: bytes = b""
    identity: tuple[int, int] = (0, 0)  # what the driver must find in the NPU's CONFIG and ID registers

    @property
    def accelerator(self) -> str:
        return self.hardware.name


def read_payload(payload: bytes) -> Payload:
    """Takes apart the bytes of an Ethos-U delegate."""
    payload = bytes(payload)
    blocks = {name: payload[place] for name, place in locate_blocks(payload).items()}
    for name in _REQUIRED_BLOCKS:
        if name not in blocks:
            raise DamagedPayload(f"the payload has no {name} block")
    hardware, identity, commands = _read_driver_actions(blocks["cmd_data"])
    return Payload(
        hardware,
        commands,
        blocks["weight_data"],
        _read_size("scratch_size", blocks["scratch_size"]),
        _read_arguments("inputs", blocks["inputs"]),
        _read_arguments("outputs", blocks["outputs"]),
        _read_size("persistent_size", blocks.get("persistent_size", bytes(4))),
        blocks.get("persistent_init", b""),
        identity,
    )


def write_payload(
    commands: bytes, weights: bytes, scratch_size: int, inputs: list[Argument], outputs: list[Argument]
) -> bytes:
    """`commands` begin with the driver's header."""

    def listed(arguments: list[Argument]) -> bytes:
        rows = (_ARGUMENT.pack(*one.shape, one.element_size, one.offset, one.region) for one in arguments)
        return struct.pack("<i", len(arguments)) + b"".join(rows)

    blocks = (b"", commands, weights, struct.pack("<I", scratch_size), listed(inputs), listed(outputs), b"")
    named = zip((_FIRST_BLOCK, *_REQUIRED_BLOCKS, _LAST_BLOCK), blocks, strict=True)
    return b"".join(
        _BLOCK_HEADER.pack(name.encode(), len(data), 0) + data + bytes(-len(data) % 16) for name, data in named
    )


def locate_blocks(payload: bytes) -> dict[str, slice]:
    if not payload.startswith(_FIRST_BLOCK.encode()):
        raise DamagedPayload(f"not an Ethos-U payload: it does not begin with {_FIRST_BLOCK}")
    blocks: dict[str, slice] = {}
    offset = 0
    while _LAST_BLOCK not in blocks:
        if offset + _BLOCK_HEADER.size > len(payload):
            raise DamagedPayload(f"the payload ends after {len(payload)} bytes, before {_LAST_BLOCK}")
        padded_name, length, external = _BLOCK_HEADER.unpack_from(payload, offset)
        name = padded_name.rstrip(b"\0").decode("latin-1")
        if name not in _KNOWN_BLOCKS or name in blocks:
            raise DamagedPayload(f"unexpected block {name!r} at byte {offset} of the payload")
        if external:
            raise UnsupportedCommand(f"the {name} block is stored outside the payload")
        offset += _BLOCK_HEADER.size
        if offset + length > len(payload):
            raise DamagedPayload(f"the {name} block claims {length} bytes, but only {len(payload) - offset} remain")
        blocks[name] = slice(offset, offset + length)
        offset += length + -length % 16
    return blocks


def _read_size(name: str, block: bytes) -> int:
    if len(block) != 4:
        raise DamagedPayload(f"the {name} block has {len(block)} bytes instead of 4")
    size = int.from_bytes(block, "little")
    if size > MAX_REGION_BYTES:
        raise OverLimit(f"{name} is {size} bytes, above the simulator's limit of {MAX_REGION_BYTES}")
    return size


def _read_arguments(name: str, block: bytes) -> tuple[Argument, ...]:
    count = int.from_bytes(block[:4], "little")
    if len(block) != 4 + count * _ARGUMENT.size:
        raise DamagedPayload(f"the {name} block lists {count} tensors in {len(block)} bytes")
    arguments = tuple(Argument(row[:6], *row[6:]) for row in _ARGUMENT.iter_unpack(block[4:]))
    for index, argument in enumerate(arguments):
        if min(argument.shape) < 0 or argument.element_size not in (1, 2, 4, 8):
            raise DamagedPayload(f"{name}[{index}] is no tensor: {argument}")
    return arguments


def _read_driver_actions(block: bytes) -> tuple[Accelerator, tuple[int, int], bytes]:
    """The driver reads a list of actions: check the NPU's configuration, do nothing, and run these commands."""
    if block.startswith(b"COP2"):
        raise UnsupportedCommand("the driver header has the COP2 format; only COP1 is known")
    if not block.startswith(b"COP1"):
        raise DamagedPayload("cmd_data does not begin with the driver header COP1")
    hardware, identity = None, (0, 0)
    offset = 4
    while offset + 4 <= len(block):
        action, words_high, words_low = struct.unpack_from("<BBH", block, offset)
        offset += 4
        if action == _ACTION_CONFIG:
            config, version = (int.from_bytes(block[at : at + 4], "little") for at in (offset, offset + 4))
            hardware, identity = Accelerator.from_config(config), (config, version)
            offset += 8
        elif action == _ACTION_COMMANDS and hardware:
            length = 4 * (words_high << 16 | words_low)
            if offset + length != len(block):
                raise DamagedPayload(f"the driver header claims {length} bytes of commands, not {len(block) - offset}")
            return hardware, identity, block[offset:]
        elif action != _ACTION_NOP:
            raise DamagedPayload(f"unexpected driver action {action} at byte {offset - 4} of cmd_data")
    raise DamagedPayload("cmd_data holds no command stream")
