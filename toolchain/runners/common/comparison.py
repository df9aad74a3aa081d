"""Compares the delegates' own outputs for every sample, since what follows on the CPU could hide a difference."""

import pickle
from typing import IO

import numpy as np

from toolchain.checks.arrays import as_arrays
from toolchain.runners.common.request import DelegateOutputs


class DelegateComparison:
    """Takes all of the reference's outputs first, and keeps them in a file."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._sample = spool, 0
        self.difference: str | None = None
        self.differing_sample = 0

    def expect(self, outputs: DelegateOutputs) -> None:
        pickle.dump([(delegate, as_arrays(tensors)) for delegate, tensors in outputs], self._spool)

    def compare(self, outputs: DelegateOutputs) -> None:
        if self._sample == 0:
            self._spool.seek(0)
        self._sample += 1
        if self.difference:
            return
        where = f" for held-out sample {self._sample - 2}" if self._sample > 1 else ""
        for (delegate, wanted), (_, found) in zip(pickle.load(self._spool), outputs, strict=False):
            for position, pair in enumerate(zip(wanted, as_arrays(found), strict=True)):
                want, got = (array.astype(np.int64) for array in pair)
                if differing := np.count_nonzero(want != got):
                    self.differing_sample = self._sample - 1
                    self.difference = (
                        f"output {position} of delegate {delegate} differs from the TOSA reference model "
                        f"in {differing} of {want.size} values, by up to {np.abs(want - got).max()}{where}"
                    )
                    return
