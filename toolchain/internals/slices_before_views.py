"""ExecuTorch 1.6.0 reads the wrong elements for `x[:, :, ::2].flatten(1)` and the like.

It moves a view ahead of a slice of one element, even if the view merges the axes on both sides of the sliced one.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from executorch.backends.arm._passes import PropagateViewCopyPermuteUpPass
from torch.fx import Node


@contextlib.contextmanager
def slices_before_views(note: Callable[[Node], None]) -> Iterator[None]:
    """Stops only a move that would be wrong, and tells `note` of the slices that needed it."""
    swap = PropagateViewCopyPermuteUpPass._maybe_swap_slice_view_args

    def swap_if_right(self: Any, view: Node, sliced: Node, *args: Any) -> Any:
        moved = swap(self, view, sliced, *args)
        if moved and _picks_other_elements(sliced, new_shape=moved[0][1], new_axis=moved[1][1]):
            note(sliced)
            return None
        return moved

    with mock.patch.object(PropagateViewCopyPermuteUpPass, "_maybe_swap_slice_view_args", swap_if_right):
        yield


def _picks_other_elements(sliced: Node, new_shape: list[int], new_axis: int) -> bool:
    """A slice takes one run of elements for each index of the axes before its own, so their number must stay."""
    shape, axis = sliced.args[0].meta["val"].shape, sliced.args[1]
    if not all(isinstance(size, int) for size in shape) or shape == sliced.meta["val"].shape:
        return False
    return bool(math.prod(shape[:axis]) != math.prod(new_shape[:new_axis]))
