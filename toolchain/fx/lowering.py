"""Lowers a graph with Arm's partitioner and passes, to a program whose delegates hold TOSA."""

import pkgutil
from collections import Counter, defaultdict
from typing import Any

from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig, schema, to_edge, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from toolchain.backends import compile_specs
from toolchain.fx import graphs, lowering_rewrites
from toolchain.fx.cpu_work import cpu_work
from toolchain.fx.pass_patches import PassPatches
from toolchain.fx.quantized_io import quantize_ports
from toolchain.internals import lowering
from toolchain.internals.speedups.passes import faster_passes
from toolchain.program import Program
from toolchain.program.board_kernels import missing_on_a_board
from toolchain.rules import Driver
from toolchain.spec.params import Lower
from toolchain.spec.stage_reports import Fallback, Lowered, Ports
from toolchain.tosa.tosa_file import TosaFile

_DELEGATE_CALL = "executorch_call_delegate"


@faster_passes()
def lower(graph: ExportedProgram, params: Lower) -> tuple[Program, Ports | None, Lowered]:
    driver = Driver(lowering_rewrites.RULES, params.choice, params.dialect.accelerators)
    partitioner = lowering.create_partitioner(compile_specs.for_dialect(params.dialect))
    edge_graph = _EdgeGraph(partitioner)
    noting_origins = lowering.serialized_nodes(lambda node: (node.name, graphs.origin(node)))
    keeping_origins = lowering.replacements(graphs.pass_origin)
    with (
        keeping_origins,
        lowering.keeping_tosa(),
        lowering.rejections() as reasons,
        noting_origins as origins,
        PassPatches(graph, partitioner) as patches,
    ):
        driver.run("lowering", lambda: [("", patches)])
        edge = _to_edge(graph, partitioner, params)
    ports = quantize_ports(edge.exported_program()) if params.quantized_io else None
    remainder = edge.exported_program().graph_module
    on_cpu = _operators_on_the_cpu(remainder)
    fallbacks, work, code = _fallbacks(on_cpu, reasons), cpu_work(on_cpu), remainder.code
    if params.cortex_m_kernels:
        # It is imported late, since it registers operators that no other program needs.
        from executorch.backends.cortex_m.passes.replace_quant_nodes_pass import ReplaceQuantNodesPass

        edge = edge.transform([ReplaceQuantNodesPass()])

    state = graphs.state_buffers(edge.exported_program()) if params.needs_start_state else {}
    stored = []
    if state and patches.stored_state is not None:
        patches.stored_state += state
        stored.append(InitializedMutableBufferPass(list(state.values())))
    program = Program(edge.to_executorch(ExecutorchBackendConfig(passes=stored)).buffer)
    method = program.method
    return (
        program,
        ports,
        Lowered(
            delegates=len(method.delegates),
            delegate_calls=tuple(
                call.delegate_index for call in method.instructions if isinstance(call, schema.DelegateCall)
            ),
            edge_operators=edge_graph.operators,
            tosa_operators=_count_tosa_operators(method.payloads),
            fallbacks=fallbacks,
            origins=tuple({name: origin for name, origin in origins[tosa] if origin} for tosa in method.payloads),
            planned_bytes=sum(method.buffer_sizes),
            edge_code=edge_graph.code,
            code=code,
            missing_kernels=missing_on_a_board(method),
            state_without_start=() if stored else tuple(state),
            cpu_work=work,
            rewrites=driver.applied,
        ),
    )


def _to_edge(program: ExportedProgram, partitioner: Any, params: Lower) -> EdgeProgramManager:
    if params.two_step:
        return to_edge(program, compile_config=lowering.edge_config()).to_backend(partitioner)
    passes = [pkgutil.resolve_name(name)() for name in params.passes] or None
    return to_edge_transform_and_lower(program, passes, [partitioner], compile_config=lowering.edge_config())


class _EdgeGraph:
    """The graph as the partitioner receives it; the one-step flow shows it to nobody else."""

    def __init__(self, partitioner: Any) -> None:
        self.operators: tuple[str, ...] = ()
        self.code = ""
        partition = partitioner.partition

        def note_and_partition(program: ExportedProgram) -> Any:
            self.operators, self.code = graphs.operators(program.graph_module), program.graph_module.code
            return partition(program)

        partitioner.partition = note_and_partition


def _count_tosa_operators(delegates: list[bytes]) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = defaultdict(Counter)
    for block in (block for tosa in delegates for block in TosaFile(tosa).blocks):
        for operator in block.operators:
            gives_tensor = operator.outputs and operator.output.dtype != "SHAPE"
            counts[operator.kind][operator.output.dtype if gives_tensor else "UNKNOWN"] += 1
    return {name: dict(by_type) for name, by_type in counts.items()}


def _operators_on_the_cpu(remainder: GraphModule) -> list[Node]:
    nodes = (node for _, node in graphs.all_nodes(remainder))
    return [node for node in nodes if (name := graphs.operator_name(node)) and not name.endswith(_DELEGATE_CALL)]


def _fallbacks(on_cpu: list[Node], reasons: dict[str, str]) -> tuple[Fallback, ...]:
    """Quantize and dequantize are left out, since every integer delegate has them."""
    return tuple(
        Fallback(str(graphs.operator_name(node)), graphs.origin(node), reasons.get(node.name))
        for node in on_cpu
        if not graphs.is_quantization(node)
    )
