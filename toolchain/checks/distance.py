"""How far an output lies from its reference. NaN and infinity count as equal only to themselves."""

import math
from typing import Literal

import numpy as np

from toolchain.spec.expect import Blame
from toolchain.spec.result import Comparison
from toolchain.spec.stage_reports import Grid


class Distance:
    def __init__(self, reference: np.ndarray, actual: np.ndarray, grid: Grid | None) -> None:
        self.grid = grid
        self.is_float = reference.dtype.kind in "fc"
        self.raw_reference, self.raw_actual = reference, actual
        with np.errstate(all="ignore"):
            self.equal = ((reference == actual) | ((reference != reference) & (actual != actual))).ravel()
            wide = np.complex128 if "c" in (reference.dtype.kind, actual.dtype.kind) else np.float64
            wanted, found = reference.astype(wide).ravel(), actual.astype(wide).ravel()
            finite = np.isfinite(wanted) & np.isfinite(found)
            self._reference, self._actual = np.where(finite, wanted, 0), np.where(finite, found, 0)
            self._error = np.where(finite | self.equal, np.abs(self._reference - self._actual), np.inf)

    @property
    def max_error(self) -> float:
        return float(self._error.max(initial=0))

    @property
    def max_steps(self) -> float | None:
        return self.max_error / self.grid.scale if self.grid else None

    @property
    def relative_error(self) -> float:
        signal, noise = float(np.linalg.norm(self._reference)), float(np.linalg.norm(self._error))
        return noise / signal if signal else (math.inf if noise else 0.0)

    @property
    def snr_db(self) -> float:
        return 0.0 - 20 * math.log10(self.relative_error) if self.relative_error else math.inf

    @property
    def cosine(self) -> float:
        if self.equal.all():
            return 1.0
        lengths = float(np.linalg.norm(self._reference) * np.linalg.norm(self._actual))
        if lengths == 0 or math.isinf(self.max_error):
            return 0.0
        return float(np.vdot(self._reference, self._actual).real) / lengths

    def outliers(self, atol: float = 0, rtol: float = 0, steps: float = 0) -> int:
        """How many values are further off than the sum of the three allowances."""
        if not (atol or rtol or (steps and self.grid)):
            return int(np.count_nonzero(~self.equal))
        # Dequantized values are float32, so a distance of n steps is never quite n times the scale.
        allowed = (
            atol + rtol * np.abs(self._reference) + ((steps + 0.01) * self.grid.scale if steps and self.grid else 0)
        )
        return int(np.count_nonzero(self._error > allowed))

    def describe(self, outliers: int) -> str:
        steps = f" ({self.max_steps:.0f} steps)" if self.max_steps is not None else ""
        share = f"{outliers} of {self.equal.size} values"
        return f"{share} are off, by up to {self.max_error:.4g}{steps}; {self.snr_db:.1f} dB"

    def as_comparison(self, check: Blame | Literal["overall"], output: int, held_out: bool) -> Comparison:
        figures = (self.snr_db, self.cosine, self.relative_error, self.max_error, self.max_steps)
        # Rounded, because the last digits of a sum depend on the machine's vector width.
        snr_db, cosine, relative, largest, steps = (
            float(f"{one:.6g}") if one is not None and math.isfinite(one) else None for one in figures
        )
        return Comparison(
            check, output, "held-out" if held_out else "example", snr_db, cosine, relative, largest, steps
        )
