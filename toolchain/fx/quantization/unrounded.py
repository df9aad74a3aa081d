"""With its rounding taken out, the quantized graph must equal the float one.

The quantizer changes the graph before it rounds anything. A fault in that would otherwise pass for noise.
"""

from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule

from toolchain.checks.arrays import as_arrays
from toolchain.checks.distance import Distance
from toolchain.fx import graphs
from toolchain.internals.fx import written_arguments

# Folded batch norms and decomposed operators sum in another order. This lies far below an 8-bit step.
_TOLERANCE = 1e-3
_TOLERANCE_IN_16_BIT_FLOATS = 3e-2


def difference(wanted: list[list[Any]], found: list[list[Any]], prepared: GraphModule) -> str | None:
    """Takes the outputs of a few calls, from the float graph and from the unrounded one."""
    for before, after in zip(wanted, found, strict=True):
        is_narrow = any(torch.is_tensor(output) and output.itemsize == 2 for output in before)
        for position, (reference, actual) in enumerate(zip(as_arrays(before), as_arrays(after), strict=True)):
            if reference.dtype.kind != "f":  # A near tie may fall the other way.
                continue
            # The quantizer replaces infinities on purpose, and `quantization` judges what comes of that.
            distance = Distance.between(reference, np.where(np.isfinite(reference), actual, reference), None)
            largest = float(np.abs(reference[np.isfinite(reference)]).max(initial=0))
            atol = 1e-5 + largest * (_TOLERANCE_IN_16_BIT_FLOATS if is_narrow else _TOLERANCE)
            if outliers := distance.outliers(atol):
                problem = f"ExecuTorch's quantizer changes output {position} even with its rounding taken out"
                return f"{problem}: {distance.describe(outliers)}{_likely_cause(prepared)}"
    return None


def _likely_cause(prepared: GraphModule) -> str:
    for _, node in graphs.all_nodes(prepared):
        if written_arguments(node) and not node.users and getattr(node.args[0], "op", None) != "get_attr":
            lost = f"; it drops the write in place at {graphs.origin(node) or node.name} ({graphs.operator_name(node)})"
            return f"{lost}. `rewrites = true` keeps writes to slices; otherwise build the result with torch.cat"
    return ""
