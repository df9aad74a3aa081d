"""Finds the layer that Vela compiles wrongly, by compiling ever smaller parts of its delegate's TOSA graph.

Each part starts from the reference model's values, so the parts together cost about twice the whole.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from toolchain.engine.workers.parallel import in_fork
from toolchain.spec.params import Compile, RuleChoice
from toolchain.spec.stage_reports import AppliedWorkaround
from toolchain.tosa.graph import Tensor
from toolchain.tosa.parts import Parts
from toolchain.tosa.probes import Probe
from toolchain.vela.compiler import compiler_for
from toolchain.vela.examination import Build, examine
from toolchain.vela.search import with_workarounds

# Most faults come of merging neighbours, so a part keeps this many tensors before the ones that are suspect.
_CONTEXT = 4
_QUICKLY_COMPILED = 200


class MiscompiledLayer:
    def __init__(
        self, tosa: bytes, values: dict[str, np.ndarray], params: Compile, workarounds: Sequence[AppliedWorkaround]
    ) -> None:
        self._parts, self._values, self._params, self._workarounds = Parts(tosa), values, params, workarounds
        self._fault = functools.cache(self._fault_between)
        self._spent = 0
        """How many tensors the parts so far had between them."""

    def is_wrong(self, payload: bytes, fast_scratch_bytes: int) -> bool:
        """Whether the delegate's own code has a hazard, or gives other values."""
        probe = self._probe(self._parts.inputs, self._parts.outputs)
        return bool(examine(Build(payload, fast_scratch_bytes), RuleChoice(), [probe]).faults)

    def tensors(self, most: float) -> list[str]:
        """The first tensor that is wrong, and then those before it. None are named past `most` times the whole."""
        ends = self._parts.ends
        stop = first_bad(len(ends), self._fault, lambda: self._spent > max(most * len(ends), _QUICKLY_COMPILED))
        return [end.name for end in reversed(ends[:stop])]

    def _probe(self, inputs: list[Tensor], outputs: list[Tensor]) -> Probe:
        return Probe(*([self._values[tensor.name].tobytes() for tensor in side] for side in (inputs, outputs)))

    def _fault_between(self, start: int, stop: int) -> bool:
        tosa, *ports = self._parts.between(start, stop)
        probe, self._spent = self._probe(*ports), self._spent + stop - start

        def has_fault() -> bool:
            changed = with_workarounds(tosa, self._params, self._workarounds)
            build = compiler_for(self._params, "part")(changed.tosa, changed.vela_flags)
            return bool(examine(build, self._params.choice, [probe]).faults)

        return bool(in_fork(has_fault))  # A part that Vela refuses shows nothing.


def first_bad(count: int, is_bad: Callable[[int, int], bool], must_stop: Callable[[], bool]) -> int:
    """Where the shortest bad part stops, given that the whole is bad. It is 0 if none is found in time."""
    start, good, bad = 0, 0, count
    while bad - good > 1:
        if must_stop():
            return 0
        middle, later = (good + bad) // 2, max(start, good - _CONTEXT)
        # A fault that needs more of what comes before it shows only in the longer part.
        if later - start > _CONTEXT and is_bad(later, bad):
            start = later
        good, bad = (good, middle) if is_bad(start, middle) else (middle, bad)
    return bad if count and is_bad(start, bad) else 0
