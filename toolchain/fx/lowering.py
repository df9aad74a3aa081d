"""Lowers a graph with Arm's partitioner and passes, to a program whose delegates hold TOSA."""

import pkgutil
from collections import Counter, defaultdict
from typing import Any

from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig, schema, to_edge, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from toolchain.backends import compile_specs
from toolchain.fx import graphs, lowering_rewrites
from toolchain.fx.channels_last import with_channels_last
from toolchain.fx.cpu_work import cpu_work
from toolchain.fx.methods import split
from toolchain.fx.pass_patches import PassPatches
from toolchain.fx.quantized_io import quantize_ports
from toolchain.internals import lowering
from toolchain.internals.speedups.passes import faster_passes
from toolchain.program import ORDER_OF_METHODS, Program
from toolchain.program.board_kernels import missing_on_a_board
from toolchain.program.without_runtime import pool_bytes
from toolchain.rules import Driver
from toolchain.spec.params import Lower
from toolchain.spec.stage_reports import Fallback, Lowered, Ports
from toolchain.tosa.tosa_file import TosaFile

_DELEGATE_CALL = "executorch_call_delegate"


@faster_passes()
def lower(graph: ExportedProgram, params: Lower) -> tuple[Program, Ports | None, Lowered]:
    driver = Driver(lowering_rewrites.RULES, params.choice, params.dialect.accelerators)
    partitioner = lowering.create_partitioner(compile_specs.for_dialect(params.dialect))
    edge_graph, methods = _EdgeGraph(partitioner), split(graph, params.methods)
    if params.channels_last:
        methods = {name: with_channels_last(method) for name, method in methods.items()}
    noting_origins = lowering.serialized_nodes(lambda node: (node.name, graphs.origin(node)))
    keeping_origins = lowering.replacements(graphs.pass_origin)
    with (
        keeping_origins,
        lowering.keeping_tosa(),
        lowering.rejections() as reasons,
        noting_origins as origins,
        PassPatches(list(methods.values()), partitioner) as patches,
    ):
        driver.run("lowering", lambda: [("", patches)])
        edge = _to_edge(methods, partitioner, params)
    ports = quantize_ports(list(map(edge.exported_program, methods))) if params.quantized_io else None
    remainders = [edge.exported_program(name).graph_module for name in methods]
    on_cpu = [node for remainder in remainders for node in _operators_on_the_cpu(remainder)]
    fallbacks, work = _fallbacks(on_cpu, reasons), cpu_work(on_cpu)
    code = "".join(remainder.code for remainder in remainders)
    if params.cortex_m_kernels:
        # It is imported late, since it registers operators that no other program needs.
        from executorch.backends.cortex_m.passes.replace_quant_nodes_pass import ReplaceQuantNodesPass

        edge = edge.transform([ReplaceQuantNodesPass()])

    buffers = (graphs.state_buffers(edge.exported_program(name)) for name in methods if params.needs_start_state)
    state, stored = {name: node for own in buffers for name, node in own.items()}, []
    if state and patches.stored_state is not None:
        patches.stored_state += state
        stored.append(InitializedMutableBufferPass(list(state.values())))
    planning = MemoryPlanningPass(share_mutable_buffers=bool(state and params.methods))
    program = Program(edge.to_executorch(ExecutorchBackendConfig(passes=stored, memory_planning_pass=planning)).buffer)
    if params.channels_last:
        for method in program.methods:
            method.show_images_as_channels_last()
        program = Program(program.write())
    return (
        program,
        ports,
        Lowered(
            delegates=len(program.payloads),
            delegate_calls=tuple(
                method.first_delegate + call.delegate_index
                for method in program.methods
                for call in method.instructions
                if isinstance(call, schema.DelegateCall)
            ),
            edge_operators=edge_graph.operators,
            tosa_operators=_count_tosa_operators(program.payloads),
            fallbacks=fallbacks,
            origins=tuple({name: origin for name, origin in origins[tosa] if origin} for tosa in program.payloads),
            planned_bytes=sum(program.planned_buffers()[0]),
            edge_code=edge_graph.code,
            code=code,
            missing_kernels=missing_on_a_board(program),
            state_without_start=() if stored else tuple(state),
            cpu_work=work,
            rewrites=driver.applied,
            own_bytes=pool_bytes(program, lambda tosa: len(TosaFile(tosa).blocks[0].outputs)),
        ),
    )


def _to_edge(methods: dict[str, ExportedProgram], partitioner: Any, params: Lower) -> EdgeProgramManager:
    if params.two_step:
        return to_edge(methods, compile_config=lowering.edge_config()).to_backend(partitioner)
    passes = [pkgutil.resolve_name(name)() for name in params.passes] or None
    order = {ORDER_OF_METHODS: " ".join(methods)} if len(methods) > 1 else None
    return to_edge_transform_and_lower(methods, passes, [partitioner], order, compile_config=lowering.edge_config())


class _EdgeGraph:
    """The graph as the partitioner receives it; the one-step flow shows it to nobody else."""

    def __init__(self, partitioner: Any) -> None:
        self.operators: tuple[str, ...] = ()
        self.code = ""
        partition = partitioner.partition

        def note_and_partition(program: ExportedProgram) -> Any:
            self.operators = tuple(sorted({*self.operators, *graphs.operators(program.graph_module)}))
            self.code += program.graph_module.code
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
