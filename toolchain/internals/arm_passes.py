"""Watches Arm's passes one by one, and serializes single nodes of a graph that is partly lowered."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch
from executorch.backends.arm._passes import arm_pass_manager
from executorch.backends.arm.operators.node_visitor import get_node_visitors
from executorch.backends.arm.process_node import process_call_function, process_inputs
from executorch.backends.arm.tosa import backend as tosa_backend
from executorch.backends.arm.tosa.constant_pool import TosaSerializerWithConstantPool
from executorch.backends.arm.tosa.specification import get_context_spec
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.pass_base import PassBase

from toolchain.spec.errors import BadPass

OnPass = Callable[[Any, ExportedProgram, bool], None]
"""Takes a pass, the program after it, and whether it says that it changed the program."""


@contextlib.contextmanager
def watching(on_start: Callable[[ExportedProgram], None], on_pass: OnPass) -> Iterator[list[bytes]]:
    """`on_start` gets each delegate's program before its first pass. The list gets the TOSA that is made of each."""
    adapter, made = arm_pass_manager._ExportedProgramGraphPassAdapter, []
    call, preprocess = adapter.call, tosa_backend.TOSABackend._preprocess

    def call_and_tell(wrapper: Any, program: ExportedProgram) -> Any:
        result = call(wrapper, program)
        on_pass(wrapper.graph_pass, result.exported_program, result.modified)
        return result

    def tell_and_preprocess(program: ExportedProgram, *args: Any) -> Any:
        on_start(program)
        made.append((result := preprocess(program, *args)).processed_bytes)
        return result

    with (
        mock.patch.object(adapter, "call", call_and_tell),
        mock.patch.object(tosa_backend.TOSABackend, "_preprocess", tell_and_preprocess),
    ):
        yield made


def described(graph_pass: Any, line: int | None = None) -> BadPass:
    kind = type(graph_pass)
    return BadPass(kind.__name__, kind.__module__.replace(".", "/") + ".py", line or inspect.getsourcelines(kind)[1])


def pass_that_raised(error: BaseException | None) -> BadPass | None:
    """The innermost of Arm's passes on the stack, with the last line of its own file that ran."""
    frames: list[tuple[FrameType, int]] = []
    while error is not None:
        frames += traceback.walk_tb(error.__traceback__)
        error = error.__cause__
    passes = [one for frame, _ in frames if PassBase in type(one := frame.f_locals.get("self")).__mro__]
    own = [one for one in passes if type(one).__module__.startswith("executorch.backends.")]
    if not own:
        return None
    lines = [line for frame, line in frames if frame.f_globals.get("__name__") == type(own[-1]).__module__]
    return described(own[-1], lines[-1] if lines else None)


def tosa_of(node: Node, inputs: dict[Node, torch.dtype]) -> bytes:
    """A TOSA graph of one node of the TOSA dialect. The types that its inputs have noted may be out of date."""
    spec = get_context_spec()
    version, visitors = spec.version, get_node_visitors(spec, None)
    graph = TosaSerializerWithConstantPool(
        "",
        targetMajor=version.major,
        targetMinor=version.minor,
        targetPatch=version.micro,
        targetDraft=version.minor > 0,
    )
    with contextlib.ExitStack() as stack:
        for source in node.all_input_nodes:
            if source in inputs:
                if source.meta["val"].dtype != inputs[source]:
                    stack.enter_context(mock.patch.dict(source.meta, val=source.meta["val"].to(inputs[source])))
                process_inputs(source, graph, spec)
            else:  # It is a shape.
                process_call_function(source, graph, visitors, spec)
        process_call_function(node, graph, visitors, spec)
    graph.addOutputTensor(graph.currRegion.currBasicBlock.tensors[node.name])
    return bytes(graph.serialize())
