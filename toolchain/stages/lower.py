"""lower: a graph to TOSA, and to a .pte whose delegates hold that TOSA.

For a TOSA target that .pte is the product. For the others it is a skeleton, into which `pack` puts compiled code.
"""

import pkgutil
from collections import Counter, defaultdict
from typing import Any

from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig, schema, to_edge, to_edge_transform_and_lower
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from toolchain.backends.table import BACKENDS
from toolchain.engine.job import Job
from toolchain.internals import lowering
from toolchain.internals.early_tables import tables_before_average_pools
from toolchain.internals.pte import payloads, read_pte
from toolchain.internals.slices_before_views import slices_before_views
from toolchain.internals.speedups.passes import faster_passes
from toolchain.runners.common import tosa_graph
from toolchain.spec.params import Lower
from toolchain.spec.stage_reports import AppliedRewrite, Fallback, Lowered
from toolchain.stages.common import compile_specs, graphs
from toolchain.stages.common.board_kernels import missing_on_a_board
from toolchain.stages.common.cpu_work import cpu_work
from toolchain.stages.common.quantized_io import quantize_ports

_DELEGATE_CALL = "executorch_call_delegate"


@faster_passes()
def run(job: Job) -> None:
    params = job.params(Lower)
    partitioner = lowering.create_partitioner(compile_specs.for_dialect(params.dialect))
    edge_graph = _EdgeGraph(partitioner)
    noting_origins = lowering.serialized_nodes(lambda node: (node.name, graphs.origin(node)))
    keeping_origins = lowering.replacements(graphs.pass_origin)
    with (
        keeping_origins,
        lowering.keeping_tosa(),
        lowering.rejections() as reasons,
        noting_origins as origins,
        tables_before_average_pools(is_wanted=params.rewrites) as pools,
        slices_before_views(is_wanted=params.rewrites) as slices,
    ):
        edge = _lower(graphs.load_graph(job.inputs["graph.pt2"]), partitioner, params)
    if params.quantized_io:
        job.write_json("ports.json", quantize_ports(edge.exported_program()))
    remainder = edge.exported_program().graph_module
    on_cpu = _operators_on_the_cpu(remainder)
    fallbacks, work, code = _fallbacks(on_cpu, reasons), cpu_work(on_cpu), remainder.code
    if params.cortex_m_kernels:
        # It is imported late, since it registers operators that no other program needs.
        from executorch.backends.cortex_m.passes.replace_quant_nodes_pass import ReplaceQuantNodesPass

        edge = edge.transform([ReplaceQuantNodesPass()])

    state = graphs.state_buffers(edge.exported_program()) if params.needs_start_state else {}
    stored = [InitializedMutableBufferPass(list(state.values()))] if state and params.rewrites else []
    program = edge.to_executorch(ExecutorchBackendConfig(passes=stored)).buffer
    job.write("skeleton.pte" if BACKENDS[params.dialect.backend].compile else "model.pte", program)
    pte = read_pte(program)
    for number, tosa in enumerate(payloads(pte)):
        job.write(f"delegate-{number}.tosa", tosa)
    plan = pte.program.execution_plan[0]
    instructions = [instruction.instr_args for instruction in plan.chains[0].instructions]
    facts = Lowered(
        delegates=len(plan.delegates),
        delegate_calls=tuple(call.delegate_index for call in instructions if isinstance(call, schema.DelegateCall)),
        edge_operators=edge_graph.operators,
        tosa_operators=_count_tosa_operators(payloads(pte)),
        fallbacks=fallbacks,
        origins=tuple({name: origin for name, origin in origins[tosa] if origin} for tosa in payloads(pte)),
        planned_bytes=sum(plan.non_const_buffer_sizes),
        edge_code=edge_graph.code,
        code=code,
        missing_kernels=missing_on_a_board(plan),
        state_without_start=() if stored else tuple(state),
        cpu_work=work,
        rewrites=(*_applied("table_before_average_pool", pools), *_applied("slice_before_view", slices)),
    )
    job.write_json("lower.json", facts)


def _applied(name: str, nodes: list[Node]) -> list[AppliedRewrite]:
    origins = dict.fromkeys(graphs.origin(one) or one.name for one in nodes)
    return [AppliedRewrite(name, origin) for origin in origins]


def _lower(program: ExportedProgram, partitioner: Any, params: Lower) -> EdgeProgramManager:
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
    for tosa in delegates:
        for name, dtype in tosa_graph.operators(tosa):
            counts[name][dtype] += 1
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
