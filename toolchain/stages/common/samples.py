"""Input samples on disk: each a flat list of arguments, written and read one at a time so that any number fit."""

import io
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from toolchain.engine.job import Job
from toolchain.internals.trees import tree_leaves, tree_map

_LENGTH = struct.Struct("<Q")


def copied(arguments: Any) -> Any:
    """Copies tensors, since a model may change its inputs in place, and a view is saved with its whole storage."""
    return tree_map(lambda leaf: leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf, arguments)


def write_samples(path: Path, samples: Iterable[tuple[Any, ...]]) -> None:
    with path.open("wb") as file:
        for sample in samples:
            buffer = io.BytesIO()
            torch.save(tree_leaves(copied(sample)), buffer)
            file.write(_LENGTH.pack(buffer.tell()) + buffer.getvalue())


def read_samples(path: Path) -> Iterator[list[Any]]:
    with path.open("rb") as file:
        while header := file.read(_LENGTH.size):
            yield torch.load(io.BytesIO(file.read(_LENGTH.unpack(header)[0])), weights_only=True)


def count_samples(path: Path) -> int:
    count = 0
    with path.open("rb") as file:
        while header := file.read(_LENGTH.size):
            count += 1
            file.seek(_LENGTH.unpack(header)[0], io.SEEK_CUR)
    return count


def read_with_progress(job: Job, path: Path, unit: str = "samples") -> Iterator[list[Any]]:
    return job.counting(read_samples(path), count_samples(path), unit)


def evaluate(module: torch.nn.Module, samples: Iterable[tuple[Any, ...]]) -> Iterator[list[Any]]:
    """Each sample meets the model in its first state, as it does in a freshly loaded program."""
    state = {name: buffer.clone() for name, buffer in module.named_buffers()}
    for sample in samples:
        with torch.no_grad():
            outputs = tree_leaves(copied(module(*copied(sample))))
            for name, first in state.items():
                owner, _, attribute = name.rpartition(".")
                buffer = getattr(module.get_submodule(owner), attribute)
                if buffer.shape == first.shape:
                    buffer.copy_(first)
                else:
                    setattr(module.get_submodule(owner), attribute, first.clone())
        yield outputs
