"""A chain of elementwise functions between two grids has as few results as the first grid has levels."""

import functools
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx import elementwise
from toolchain.fx.editing import on_the_cpu, quantized
from toolchain.fx.graphs import grid_of, origin
from toolchain.fx.pass_patches import PassPatches
from toolchain.internals.lookup_tables import lowering_to_tables
from toolchain.rules import Found, rewrite


@rewrite("lowering")
def elementwise_chain_as_table(passes: PassPatches) -> Found:
    """Such a chain, in float between two quantized tensors, stays on the CPU. It is one lookup table."""
    modules = (method.graph_module for method in passes.methods)
    found = {module: list(filter(_fits_a_table, elementwise.chains_in(module.graph))) for module in modules}

    def fuse() -> list[str]:
        results = [chain.nodes[-1] for chains in found.values() for chain in chains]
        for module, chains in found.items():
            elementwise.fuse(chains)
            on_the_cpu(module.graph, results[0].meta["val"])
            passes.enter_context(lowering_to_tables(elementwise.LOOKUP, module.graph, _function_of))
            module.recompile()
        passes.partitioner.register_custom_partition_op(elementwise.LOOKUP)
        return [origin(result) or "" for result in results]

    return fuse if any(found.values()) else None


def _function_of(lookup: Node) -> Any:
    return functools.partial(elementwise.compute, lookup.args[1])


def _fits_a_table(chain: elementwise.Chain) -> bool:
    if not grid_of(chain.source):
        return False
    dtype, readers = chain.source.args[5], chain.nodes[-1].users
    has_one_grid = len({reader.args[1:] for reader in readers}) == 1
    is_rounded = all(
        reader.target == quantized.quantize_per_tensor.default and reader.args[5] == dtype for reader in readers
    )
    is_needed = chain.has_unknown_operator or (dtype == torch.int8 and chain.length > 1)
    return is_rounded and has_one_grid and dtype in (torch.int8, torch.int16) and is_needed
