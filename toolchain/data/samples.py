"""Input samples on disk: each a flat list of arguments, written and read one at a time so that any number fit."""

import contextlib
import gc
import io
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from toolchain.data.calls import Call, fed
from toolchain.engine.job import Job
from toolchain.internals.trees import tree_leaves, tree_map, tree_unflatten

_LENGTH = struct.Struct("<Q")
_BETWEEN_COLLECTIONS = 256


def copied(arguments: Any) -> Any:
    """Copies tensors, since a model may change its inputs in place, and a view is saved with its whole storage."""
    return tree_map(lambda leaf: leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf, arguments)


def _collecting_garbage(items: Iterable[Any]) -> Iterator[Any]:
    """Reading or writing a sample leaves reference cycles, and a worker would let a million objects pile up."""
    for count, item in enumerate(items, 1):
        yield item
        if count % _BETWEEN_COLLECTIONS == 0:
            gc.collect(1)


def write_samples(path: Path, samples: Iterable[Any]) -> None:
    """Each sample is a `Call`, or else the arguments of a call from the start state."""
    with path.open("wb") as file:
        for sample in _collecting_garbage(samples):
            call, buffer = sample if isinstance(sample, Call) else Call(tree_leaves(sample)), io.BytesIO()
            torch.save([copied(list(call)), call.continues, call.feedback], buffer)
            file.write(_LENGTH.pack(buffer.tell()) + buffer.getvalue())


def read_samples(path: Path) -> Iterator[Call]:
    with path.open("rb") as file:
        for header in _collecting_garbage(iter(lambda: file.read(_LENGTH.size), b"")):
            yield Call(*torch.load(io.BytesIO(file.read(_LENGTH.unpack(header)[0])), weights_only=True))


def count_samples(path: Path) -> int:
    count = 0
    with path.open("rb") as file:
        while header := file.read(_LENGTH.size):
            count += 1
            file.seek(_LENGTH.unpack(header)[0], io.SEEK_CUR)
    return count


def read_with_progress(job: Job, path: Path, unit: str = "samples") -> Iterator[Call]:
    return job.counting(read_samples(path), count_samples(path), unit)


def evaluate(
    module: torch.nn.Module, in_spec: Any, calls: Iterable[Call], buffers: Iterable[str] | None = None
) -> Iterator[list[Any]]:
    """Each stream meets the model in its start state, and the last leaves it so. `buffers` are all by default."""
    names = [name for name, _ in module.named_buffers()] if buffers is None else buffers
    start = {name: module.get_buffer(name).detach().clone() for name in names}
    outputs: list[Any] = []
    try:
        for call in calls:
            if outputs and not call.continues:
                _reset(module, start)
            with torch.no_grad():
                outputs = tree_leaves(copied(module(*tree_unflatten(copied(fed(call, outputs)), in_spec)[0])))
            yield outputs
    finally:
        _reset(module, start)


def while_it_can(outputs: Iterator[list[Any]]) -> Iterator[list[Any]]:
    """Ends a stream that we made up at the call which the model cannot take, as when its cache is full."""
    with contextlib.suppress(RuntimeError, IndexError):
        yield from outputs


def _reset(module: torch.nn.Module, start: dict[str, torch.Tensor]) -> None:
    for name, first in start.items():
        if (buffer := module.get_buffer(name)).shape == first.shape:
            buffer.detach().copy_(first)
        else:
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, first.clone())


class CaseSamples:
    """The samples that a stage was given. Each method reads them anew."""

    def __init__(self, job: Job) -> None:
        self._job, self._judged = job, job.inputs["inputs.samples"]

    def example(self) -> Call:
        return next(read_samples(self._judged))

    def judged(self) -> Iterator[Call]:
        """The example, and then the held-out samples."""
        return read_with_progress(self._job, self._judged)

    def calibration(self) -> Iterator[Call]:
        """The example stands in for calibration data that the case does not give."""
        given = self._job.inputs.get("calibration.samples")
        return read_with_progress(self._job, given, "calibration samples") if given else iter([self.example()])

    def count_calibration(self) -> int:
        given = self._job.inputs.get("calibration.samples")
        return count_samples(given) if given else 1
