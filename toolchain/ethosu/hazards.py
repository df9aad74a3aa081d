"""Finds commands that are right when run one after another, as the simulator runs them, but not on an NPU.

An NPU overlaps its commands, and has demands that the simulator's memory does not. The check follows every path through
the stream and computes no values, so its answer holds for all inputs. docs/simulator.md gives the rules.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from .accelerator import TABLE_BYTES, TABLE_SLOT_BYTES
from .alignment import misaligned_in_operation, misaligned_in_transfer
from .decoder import Command, decode
from .dma import transfer_spans
from .errors import DamagedPayload, SimulatorError, UnsupportedCommand
from .footprints import KERNEL_OPERATIONS, Footprint, Operand, footprint_of
from .layout import storage_of
from .memory import INTERNAL, Memory, Span
from .overlap import Marks, bounds_meet, shared_place
from .payload import read_payload
from .registers import Registers
from .state import Npu

Kind = Literal["wait", "block dependency", "overwrite", "alignment", "table"]

_KERNELS_IN_FLIGHT = 2


class Hazard(NamedTuple):
    kind: Kind
    offset: int  # of the command, as the disassembly gives it
    description: str  # which begins with the command
    # If a lower BLOCKDEP cures it: the offset of the command that sets BLOCKDEP, and the highest value that is safe.
    safe_blockdep: tuple[int, int] | None = None


def _hazard(kind: Kind, command: Command, fault: str, safe_blockdep: tuple[int, int] | None = None) -> Hazard:
    return Hazard(kind, command.offset, f"{command.title} {fault}", safe_blockdep)


class _Started(NamedTuple):
    """A command that may still be at work."""

    command: Command
    reads: list[Span]
    writes: list[Span]
    footprint: Footprint | None = None


@dataclass
class _Path:
    """What the NPU may be doing at one point of one path through the stream. The oldest work comes first."""

    npu: Npu
    index: int = 0
    transfers: tuple[_Started, ...] = ()
    kernels: tuple[tuple[_Started, ...], ...] = ()  # U85 runs a chain of operations as one
    chain: tuple[_Started, ...] = ()  # the chain that has begun, and lacks its last operation
    loaded_slots: frozenset[int] = frozenset()  # of the table RAM

    def key(self) -> Hashable:
        at_work = (self.transfers, *self.kernels, self.chain)
        return self.index, self.loaded_slots, *(tuple(work.command.offset for work in group) for group in at_work)


def find_hazards(payload: bytes) -> list[Hazard]:
    """The hazards of an Ethos-U delegate, in the order of its commands. A `SimulatorError` says that it cannot tell."""
    contents = read_payload(payload)
    commands = decode(contents)
    index_at = {command.offset: index for index, command in enumerate(commands)}
    hazards: dict[tuple[int, Kind], Hazard] = {}
    paths, followed = [_Path(Npu(contents.hardware, Memory(b"", {})))], set()
    while paths:
        path = paths.pop()
        for command in commands[path.index :]:
            try:
                if command.unknown:
                    raise UnsupportedCommand(command.unknown)
                if not command.is_operation:
                    path.npu.registers[command.name] = command
                    continue
                if command.name == "OP_BRANCH":
                    if (target := command.numbers["target"]) not in index_at:
                        raise DamagedPayload(f"no command begins at its target {target:#08x}")
                    onward = [] if command.modes["mode"] == "ALWAYS" else [index_at[command.offset] + 1]
                    for index in index_at[target], *onward:
                        fork = replace(
                            path, index=index, npu=replace(path.npu, registers=Registers(path.npu.registers))
                        )
                        if fork.key() not in followed:
                            followed.add(fork.key())
                            paths.append(fork)
                if command.name in ("OP_BRANCH", "OP_STOP"):
                    break
                for hazard in _issue(path, command):
                    hazards.setdefault((hazard.offset, hazard.kind), hazard)
            except SimulatorError as error:
                raise type(error)(f"{command.title}: {error}") from None
    return [hazards[key] for key in sorted(hazards)]


def _issue(path: _Path, command: Command) -> Iterator[Hazard]:
    if command.name == "OP_DMA_WAIT":
        path.transfers = _newest(path.transfers, command.numbers["value"])
    elif command.name == "OP_KERNEL_WAIT":
        path.kernels = _newest(path.kernels, command.numbers["value"])
    elif command.name == "OP_DMA_START":
        yield from _start_transfer(path, command)
    elif command.name in KERNEL_OPERATIONS:
        yield from _start_kernel(path, command)


def _newest(queue: tuple, count: int) -> tuple:
    return queue[max(len(queue) - count, 0) :]


def _start_transfer(path: _Path, command: Command) -> Iterator[Hazard]:
    hardware = path.npu.hardware
    reads, destination = transfer_spans(path.npu)
    transfer = _Started(command, reads, [destination])
    path.transfers = _newest(path.transfers, hardware.transfers_in_flight - 1)
    yield from _missing_waits(transfer, path.transfers, "DMA_WAIT")
    for chain in *path.kernels, path.chain:
        yield from _missing_waits(transfer, chain, "KERNEL_WAIT")
    for fault in misaligned_in_transfer(hardware, reads[0], destination):
        yield _hazard("alignment", command, fault)
    path.transfers += (transfer,)
    if destination.region == INTERNAL:
        if destination.bounds()[1] > hardware.internal_bytes:
            yield _hazard("table", command, "loads a table beyond the end of the internal RAM")
        else:
            path.loaded_slots |= _slots(destination)


def _start_kernel(path: _Path, command: Command) -> Iterator[Hazard]:
    npu, footprint = path.npu, footprint_of(path.npu, command)
    reads = [*(span for operand in footprint.inputs for span in operand.spans), *footprint.weights, *footprint.scales]
    writes = list(footprint.output.spans) if footprint.output else []
    overwrites_tables = not footprint.table and not npu.hardware.reserves_table_ram
    if footprint.table:
        reads.append(footprint.table)
        if not _slots(footprint.table) <= path.loaded_slots:
            yield _hazard("table", command, "uses a table that was never loaded, or has been overwritten since")
    elif overwrites_tables:
        writes.append(Span.of_bytes(INTERNAL, npu.hardware.internal_bytes - TABLE_BYTES, TABLE_BYTES))
        path.loaded_slots = frozenset()
    kernel = _Started(command, reads, writes, footprint)
    yield from _missing_waits(kernel, path.transfers, "DMA_WAIT")
    for fault in misaligned_in_operation(footprint):
        yield _hazard("alignment", command, fault)

    path.kernels = _newest(path.kernels, _KERNELS_IN_FLIGHT - 1)
    if path.kernels and (overlap := npu.registers.number("BLOCKDEP")):
        previous = path.kernels[-1][-1]
        assert previous.footprint
        setter, because = npu.registers["BLOCKDEP"].offset, f"since BLOCKDEP is {overlap}"
        if overwrites_tables and previous.footprint.table:
            fault = f"may overwrite the table that {previous.command.title} is still using, {because}"
            yield _hazard("table", command, fault, (setter, 0))
        if early := _read_too_early(footprint, previous.footprint, overlap):
            safe = next(n for n in reversed(range(overlap)) if not _read_too_early(footprint, previous.footprint, n))
            fault = f"may read {early} before {previous.command.title} has written it, {because}"
            yield _hazard("block dependency", command, fault, (setter, safe))
    path.chain += (kernel,)
    if storage_of(npu, "OFM") != "CHAINED":
        for reader in filter(None, (link.footprint for link in path.chain)):
            for operand in reader.inputs:
                if footprint.output and _is_overwritten_too_early(reader, operand, footprint.output):
                    yield _hazard("overwrite", command, f"writes over a part of an {operand.name} that it still needs")
        path.kernels, path.chain = (*path.kernels, path.chain), ()


def _missing_waits(new: _Started, at_work: tuple[_Started, ...], wait: str) -> Iterator[Hazard]:
    for old in at_work:
        for deed, spans, old_deed, old_spans in (
            ("reads", new.reads, "writing", old.writes),
            ("writes", new.writes, "reading", old.reads),
            ("writes", new.writes, "writing", old.writes),
        ):
            if place := shared_place(spans, old_spans):
                clash = f"{deed} {place} while {old.command.title} may still be {old_deed} it"
                yield _hazard("wait", new.command, f"{clash}, since no {wait} holds it back")


def _read_too_early(reader: Footprint, writer: Footprint, overlap: int) -> str | None:
    """Job `i` of the reader may run before the writer's last `overlap - i` blocks are written."""
    written = writer.output.spans if writer.output else []

    def may_meet(spans: list[Span]) -> bool:
        return any(bounds_meet(span, other) for span in spans for other in written)

    operands = [operand for operand in reader.inputs if may_meet(operand.spans)]
    constants = reader.weights + reader.scales
    if not operands and not may_meet(constants):
        return None
    last_writes = writer.last_writes(overlap)
    for number, job in enumerate(reader.first_jobs(overlap)):
        unwritten = [span for block in last_writes[: overlap - number] for span in block]
        if number == 0 and (place := shared_place(constants, unwritten)):
            return f"its weights or scales at {place}"
        for operand in operands:
            if place := shared_place(operand.spans_for(*job), unwritten):
                return f"its {operand.name} at {place}"
    return None


def _is_overwritten_too_early(reader: Footprint, operand: Operand, output: Operand) -> bool:
    """An operation may work in place, as long as no block reads what an earlier block has written."""
    channels = slice(0, reader.summed[-1].stop)
    ends = next(reader.blocks()), next(reader.blocks(backwards=True))
    keeps_places = all(operand.reach(block, channels) == output.reach(block, channels) for block in ends)
    if (keeps_places and operand.layout == output.layout) or not shared_place(operand.spans, output.spans):
        return False
    written = Marks(operand.spans + output.spans)
    for block in reader.blocks():
        if any(written.of(span).any() for span in operand.spans_for(block, channels)):
            return True
        for span in output.spans_for(block, channels):
            written.of(span)[...] = True
    return False


def _slots(span: Span) -> frozenset[int]:
    start, end = span.bounds()
    return frozenset(range(start // TABLE_SLOT_BYTES, -(-end // TABLE_SLOT_BYTES)))
