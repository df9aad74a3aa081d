"""Faults of single passes, which no change to the graph before them avoids."""

from toolchain.fx.pass_patches import PassPatches
from toolchain.internals.early_tables import tables_before_average_pools
from toolchain.internals.lookup_tables import centred_tables
from toolchain.internals.slices_before_views import slices_before_views
from toolchain.rules import Found, rewrite


@rewrite("lowering")
def table_before_average_pool(passes: PassPatches) -> Found:
    """An average pool after tanh, sigmoid or another lookup table, as in LeNet, crashes `lower`."""
    return passes.patch(tables_before_average_pools)


@rewrite("lowering")
def centred_16_bit_table(passes: PassPatches) -> Found:
    """The 16-bit table of a hardswish, SiLU or GELU errs to one side between its entries."""
    return passes.patch(centred_tables)


@rewrite("lowering")
def slice_before_view(passes: PassPatches) -> Found:
    """A strided slice or an index, and then a view that merges the axes around it, reads other elements."""
    return passes.patch(slices_before_views)


@rewrite("lowering")
def stored_start_state(passes: PassPatches) -> Found:
    """The program lacks the start value of a buffer that calls change."""

    def store() -> list[str]:
        passes.stored_state = []
        return passes.stored_state

    return store
