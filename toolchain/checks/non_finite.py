"""NaN and infinity. The comparisons take them as equal to themselves, so a model that is all NaN would pass those."""

from collections.abc import Iterator

import numpy as np

from toolchain.checks.evidence import Evidence

_MOST_NAMED = 5
_WAIVER = 'if that is meant, say waive={"non-finite": "why"}'


def non_finite(evidence: Evidence) -> Iterator[str]:
    problems = []
    if with_nan := [str(weight) for weight in evidence.exported.non_finite_weights if weight.nans]:
        problems.append(f"the weights hold NaN: {_listed(with_nan)}")
    empty: dict[int, int] = {}
    for sample, outputs in enumerate(evidence.outputs["float"].samples() if "float" in evidence.outputs else ()):
        for position, array in enumerate(outputs):
            if array.size and _count(array) == array.size:
                empty.setdefault(position, sample)
    for position, sample in empty.items():
        where = "the example inputs" if sample == 0 else f"held-out sample {sample - 1}"
        problems.append(f"the float model's output {position} has no finite value for {where}")
    if problems:
        yield from (*problems, _WAIVER)


def count_and_warnings(evidence: Evidence) -> tuple[int, list[str]]:
    """How many values of the weights and of the executed outputs are not finite, and what to say of them."""
    weights, warnings = evidence.exported.non_finite_weights, []
    if infinite := [str(weight) for weight in weights if not weight.nans]:
        warnings.append(f"these weights are not finite: {_listed(infinite)}")
    most = total = 0
    for outputs in filter(None, map(evidence.outputs.get, ("float", evidence.executed_version or ""))):
        counts = [(_count(array), array.size) for block in outputs.all_blocks() for array in block]
        most, total = max(most, sum(count for count, _ in counts)), sum(size for _, size in counts)
    if most:
        warnings.append(f"{most} of the {total} output values are NaN or infinite")
    return most + sum(weight.nans + weight.infinities for weight in weights), warnings


def _count(array: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isfinite(array))) if array.dtype.kind in "fc" else 0


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED))
