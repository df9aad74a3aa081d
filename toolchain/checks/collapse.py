"""A part of an output that quantization has flattened, which the figures of the whole can hide."""

import numpy as np

_FEWEST_VALUES = 8
# A class's probability or a nearly dead channel may round to nothing without harm; a score of 0.05 may not.
_SMALLEST_LOSS = 0.05


def collapsed_part(reference: np.ndarray, actual: np.ndarray) -> str | None:
    """Both have the samples along their first axis. Looks at each index of each other axis."""
    if reference.dtype.kind != "f" or reference.size == 0:
        return None
    for axis in range(1, reference.ndim):
        wanted, found = (np.moveaxis(one, axis, 0).reshape(one.shape[axis], -1) for one in (reference, actual))
        if len(wanted) < 2 or wanted.shape[1] < _FEWEST_VALUES:
            continue
        with np.errstate(all="ignore"):
            error = np.abs(wanted - found)
            lost = (np.ptp(found, axis=1) == 0) & (error.max(axis=1) >= _SMALLEST_LOSS)
            lost &= (np.count_nonzero(wanted, axis=1) > wanted.shape[1] / 2) & (
                error.sum(1) > np.abs(wanted).sum(1) / 2
            )
        if lost.any():
            indices = np.flatnonzero(lost)
            listed = ", ".join(map(str, indices[:6])) + (", ..." if len(indices) > 6 else "")
            span = f"{wanted[lost].min():.3g} to {wanted[lost].max():.3g}"
            return (
                f"collapsed to {found[indices[0], 0]:.3g} at index {listed} of axis {axis - 1}, where float has {span}"
            )
    return None
