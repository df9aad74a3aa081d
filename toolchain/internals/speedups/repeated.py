"""Small questions that tracing asks thousands of times, and whose answers never change."""

import functools
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from torch.export import ExportedProgram
from torch.fx import graph
from torch.fx.experimental import proxy_tensor
from torch.utils import _traceback

from toolchain.internals.speedups import Patch

_snake_case = functools.lru_cache(4096)(graph._snake_case)
_format_stack = traceback.format_stack


def patches() -> Iterator[Patch]:
    yield graph, "_snake_case", _snake_case
    yield traceback, "format_stack", _remembered_stack
    yield _traceback, "_extract_symbolized_tb", _stack_without_source
    # Only Inductor reads the copies of a custom operator's inputs that this asks for.
    yield proxy_tensor, "_should_save_eager_input_vals", lambda *_: False
    yield ExportedProgram, "call_spec", property(_call_spec, ExportedProgram.call_spec.fset)


def _remembered_stack(f: FrameType | None = None, limit: int | None = None) -> list[str]:
    """Arm's passes format the whole stack for each node that they make, and keep one frame."""
    if limit is not None:
        return _format_stack(f or sys._getframe(1), limit)
    frames = [(frame.f_code, line) for frame, line in traceback.walk_stack(f or sys._getframe(1))]
    return [_format_frame(code.co_filename, line, code.co_name) for code, line in reversed(frames)]


@functools.lru_cache(4096)
def _format_frame(file: str, line: int, function: str) -> str:
    return traceback.format_list([traceback.FrameSummary(file, line, function)])[0]


def _stack_without_source(frames: list[dict[str, Any]], skip: int) -> traceback.StackSummary:
    """The original reads the file of every frame, though a trace keeps only those of the model."""
    places = ((frame["filename"], frame["line"], frame["name"]) for frame in reversed(frames[skip:]))
    return traceback.StackSummary(traceback.FrameSummary(*place, lookup_line=False) for place in places)


class _CallSpec(NamedTuple):
    in_spec: Any = None
    out_spec: Any = None


def _call_spec(program: ExportedProgram) -> _CallSpec:
    """The original defines a class on each call."""
    root = next(iter(program.module_call_graph), None)
    return _CallSpec(root.signature.in_spec, root.signature.out_spec) if root else _CallSpec()
