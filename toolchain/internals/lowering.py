"""Runs Arm's real quantizers, partitioners and backends, but stops before their compilers."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from executorch.backends.arm.arm_vela import VelaCompileResult
from executorch.backends.arm.common.annotation_meta import ArmAnnotationInfo
from executorch.backends.arm.ethosu import EthosUBackend
from executorch.backends.arm.quantizer import TOSAQuantizer, arm_quantizer
from executorch.backends.arm.tosa import backend as tosa_backend
from executorch.backends.arm.util._factory import create_partitioner, create_quantizer
from executorch.backends.arm.vgf import VgfBackend
from executorch.exir import EdgeCompileConfig
from executorch.exir.backend.utils import WhyNoPartitionReporter
from torch.fx import GraphModule, Node

from toolchain.internals.released import replacing

__all__ = [
    "create_partitioner",
    "create_quantizer",
    "edge_config",
    "keeping_tosa",
    "mark_as_quantized",
    "quantize",
    "quantize_with",
    "rejections",
    "serialized_nodes",
]

_OPERATOR_REPR = re.compile(r"<EdgeOpOverload: ([\w.]+)>: schema = .*? -> (\(.*?\)|[\w\[\]]+)")
# Some reasons list a set of dtypes, whose order follows their addresses and so differs between processes.
_DTYPES = re.compile(r"(?<=types: )torch\.\w+(, torch\.\w+)+")

# Unlike prepare_pt2e and convert_pt2e alone, it reaches into the branches of cond and while_loop.
quantize = TOSAQuantizer._quantize_with_submodules


def quantize_with(quantizer: Any, module: GraphModule, calibrate: Callable[[GraphModule], None]) -> GraphModule:
    """As `quantize`, but the caller runs the graph that has the observers."""
    prepared: list[GraphModule] = []
    prepare = arm_quantizer.prepare_pt2e

    def prepare_and_keep(*args: Any) -> GraphModule:
        prepared.append(prepare(*args))
        return prepared[-1]

    def no_samples() -> Iterator[Any]:
        calibrate(prepared[0])
        yield from ()

    with mock.patch.object(arm_quantizer, "prepare_pt2e", prepare_and_keep):
        return quantize(quantizer, module, no_samples())


def mark_as_quantized(node: Node) -> Node:
    """The partitioner takes an integer operator only with the quantizer's mark."""
    node.meta["custom"] = {ArmAnnotationInfo.CUSTOM_META_KEY: dict(ArmAnnotationInfo(quantized=True))}
    return node


def edge_config() -> EdgeCompileConfig:
    """Arm's flow keeps operators that the edge dialect does not know, so it turns the verifier off."""
    return EdgeCompileConfig(_check_ir_validity=False)


@contextlib.contextmanager
def keeping_tosa() -> Iterator[None]:
    """Each backend runs its own passes and checks, and then delivers the TOSA that it would have compiled."""
    with (
        replacing(EthosUBackend, "_compile_tosa_flatbuffer", lambda tosa, *_: VelaCompileResult(tosa)),
        replacing(VgfBackend, "_compile_tosa_flatbuffer", lambda tosa, *_: tosa),
    ):
        yield


@contextlib.contextmanager
def serialized_nodes(note: Callable[[Node], Any]) -> Iterator[dict[bytes, list[Any]]]:
    """For each TOSA graph that is made, what `note` says of each node whose name its tensors get."""
    notes: dict[bytes, list[Any]] = {}
    pending: list[Any] = []
    serialize, preprocess = tosa_backend.process_call_function, tosa_backend.TOSABackend._preprocess

    def note_and_serialize(node: Node, *args: Any) -> None:
        pending.append(note(node))
        serialize(node, *args)

    def preprocess_and_file(*args: Any) -> Any:
        result = preprocess(*args)
        notes[result.processed_bytes], pending[:] = pending[:], []
        return result

    with (
        mock.patch.object(tosa_backend, "process_call_function", note_and_serialize),
        mock.patch.object(tosa_backend.TOSABackend, "_preprocess", preprocess_and_file),
    ):
        yield notes


@contextlib.contextmanager
def replacements(note: Callable[[Node, Node], None]) -> Iterator[None]:
    """Tells `note` of each node that a pass replaces, and of the one that takes its place."""
    replace = Node.replace_all_uses_with

    def note_and_replace(old: Node, replace_with: Node, *args: Any, **kwargs: Any) -> Any:
        users = replace(old, replace_with, *args, **kwargs)
        note(old, replace_with)
        return users

    with mock.patch.object(Node, "replace_all_uses_with", note_and_replace):
        yield


@contextlib.contextmanager
def rejections() -> Iterator[dict[str, str]]:
    """Why each node was not delegated. The partitioner only logs that, as a table with wrapped cells."""
    reasons: dict[str, str] = {}
    report = WhyNoPartitionReporter.report_reject

    def report_reject(reporter: WhyNoPartitionReporter, node: Node, reason: str) -> None:
        report(reporter, node, reason)
        reason = _DTYPES.sub(lambda found: ", ".join(sorted(found[0].split(", "))), reason)
        reasons.setdefault(node.name, _OPERATOR_REPR.sub(r"\1", reason))

    with mock.patch.object(WhyNoPartitionReporter, "report_reject", report_reject):
        yield reasons
