"""The search of `doit tune` for the cheapest settings that are accurate enough. Nothing is lowered here."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from toolchain.engine.graph.goal import Rounds, together
from toolchain.search.coarsening import steps_for
from toolchain.search.widening import layers_to_widen
from toolchain.spec.quantization import ModulePrecision, Ranges
from toolchain.spec.tuning import FEW_LAYERS, INPUTS, OUTPUTS, Measured, Tuning

# It is fixed, and not the number of cores, so that every machine arrives at the same settings.
_TRIALS_AT_ONCE = 2
_MASKS = (-8.0, -12.0, -20.0, -32.0, -64.0)
_LEAST_GAIN_DB = 0.2
_DB_FOR_OTHER_CLASSES = 100.0
# Narrowing stops only where accuracy runs out, so without a margin it would end just short on other data.
_MARGIN_DB = 1.0
# There the lowered program also rounds otherwise than the model that is measured.
_MARGIN_OF_A_DEEP_MODEL_DB = 2.0
# Coarse weights are fitted to the calibration data, and the search keeps the luckiest of them.
_MARGIN_OF_COARSE_WEIGHTS_DB = 2.0
# Rounding weights together cancels much of the noise that is expected of them.
_NOISE_BELOW_THE_LIMIT_DB, _NOISE_ABOVE_THE_LIMIT_DB, _ROUNDS_OF_COARSENING = 21, 24, 3
_MOST_NARROWINGS = 40
_LEAST_SHARE_OF_COST = 0.005
# In a deep network, no way to choose 8-bit ranges has been seen to gain more than this over another.
_MOST_DB_FROM_RANGES = 5.0
# A ranking is an estimate, so each round builds a frugal guess and a generous one.
_GUESSES_DB, _MOST_ROUNDS_OF_GUESSES = (0.0, 2.0), 3
# Compiling the finalist and testing the winner take about as long as this many rounds of measuring.
_ROUNDS_TO_FINISH = 8


class Search:
    def __init__(self, measure: Callable[[Tuning], Rounds[Measured]], deadline: float, *, int8_matmul: bool) -> None:
        """`int8_matmul` is for an NPU that cannot multiply two 16-bit activations."""
        self._measure, self._deadline, self._int8_matmul = measure, deadline, int8_matmul
        self._measured: dict[bytes, tuple[Tuning, Measured]] = {}
        self._start = Tuning()
        self._round_seconds = 0.0
        self.ran_out_of_time = False
        self.was_ranked = False
        """The first candidate has 16 bits only where a ranking says so, and is then far cheaper than the second."""

    def __len__(self) -> int:
        return len(self._measured)

    def of(self, tuning: Tuning) -> Measured:
        return self._measured[_key(tuning)][1]

    def most_accurate(self) -> Tuning:
        return max((tuning for tuning, _ in self._measured.values()), key=self._score)

    def candidates(self, start: Tuning, needed_db: float) -> Rounds[list[Tuning]]:
        """The settings that reach `needed_db`. Each has every key of `start`, if not always with the same value.

        The search goes from `start` to 16 bits to float, and then narrows the layers that it has widened.
        """
        self._start = start
        self._measured[_key(start)] = (start, (yield from self._measure(start)))
        features = self.of(start).features
        narrow = yield from self._improved(start, needed_db)
        if self._score(narrow) >= needed_db:
            return [narrow]
        int8_matmul = start.int8_matmul or (self._int8_matmul and "matmul" in features)
        wide = replace(narrow, precision="16a8w", int8_matmul=int8_matmul)
        if not (yield from self._try([wide])):
            return []
        if "tables" in features:
            wide = yield from self._best(wide, [replace(wide, narrow_tables=True)])
        wide = yield from self._improved(wide, needed_db + _MOST_DB_FROM_RANGES if "refined" in features else math.inf)
        in_8_bits = [name for name, precision in start.layers.items() if precision == "int8"]
        if self._score(wide) < needed_db:
            wide = yield from self._best(wide, [self._with(wide, in_8_bits, "16a8w")])
        wide = yield from self._with_floats(wide, needed_db)
        if self._score(wide) < needed_db:
            return []
        in_float = [name for name in _in_float(wide) if name not in _in_float(start)]
        wide = yield from self._narrowed(wide, in_float, "16a8w", min(needed_db + _MARGIN_DB, self._score(wide)))
        widened = [name for name in in_8_bits if wide.layers[name] == "16a8w"]
        in_16_bits = [name for name in self.of(wide).costs if name not in wide.layers or name in widened]
        if self._score(wide) < needed_db + _MARGIN_DB:
            return [wide]
        if self.of(narrow).noisy and not self.of(narrow).changes_classes:
            mixed = yield from self._by_rank(wide, in_16_bits, self.of(narrow), needed_db + _MARGIN_OF_A_DEEP_MODEL_DB)
            self.was_ranked = True
        else:
            mixed = yield from self._narrowed(wide, in_16_bits, "int8", needed_db + _MARGIN_DB)
        return [wide] if mixed == wide else [mixed, wide]

    def coarser(self, start: Tuning, needed_db: float, *, for_cycles: bool) -> Rounds[list[Tuning]]:
        """Settings with ever coarser weights, as far as they reach `needed_db`. Accuracy that is free comes first."""
        self._start = base = replace(start, weight_steps={})
        if not (yield from self._try([base])):
            return []
        base = yield from self._improved(base, math.inf)
        if self._score(base) < needed_db + _MARGIN_OF_COARSE_WEIGHTS_DB:
            return []
        found: dict[float, Tuning] = {}
        good, bad = -needed_db - _NOISE_BELOW_THE_LIMIT_DB, -needed_db + _NOISE_ABOVE_THE_LIMIT_DB
        for _ in range(_ROUNDS_OF_COARSENING):
            levels = [good + (bad - good) * (at + 1) / (_TRIALS_AT_ONCE + 1) for at in range(_TRIALS_AT_ONCE)]
            steps = (steps_for(self.of(base).weights, level, for_cycles=for_cycles) for level in levels)
            tunings = [replace(base, weight_steps=own) for own in steps]
            tried = yield from self._try(tunings)
            for level, tuning in zip(levels, tunings, strict=True):
                if tuning not in tried or self._score(tuning) < needed_db + _MARGIN_OF_COARSE_WEIGHTS_DB:
                    bad = level
                    break
                good, found[level] = level, tuning
        return [tuning for tuning in found.values() if tuning.weight_steps]

    def _score(self, tuning: Tuning) -> float:
        return self.of(tuning).snr_db - _DB_FOR_OTHER_CLASSES * self.of(tuning).changes_classes

    def _try(self, tunings: Iterable[Tuning]) -> Rounds[list[Tuning]]:
        """Returns those that are measured, which are only the known ones once the time left is needed to finish."""
        asked = {_key(tuning): tuning for tuning in tunings}
        new = {key: tuning for key, tuning in asked.items() if key not in self._measured}
        started = time.monotonic()
        if new and started + (1 + _ROUNDS_TO_FINISH) * self._round_seconds > self._deadline:
            self.ran_out_of_time = True
        elif new:
            found = yield from together(map(self._measure, new.values()))
            self._round_seconds = (time.monotonic() - started) / math.ceil(len(new) / _TRIALS_AT_ONCE)
            self._measured |= zip(new, zip(new.values(), found, strict=True), strict=True)
        return [tuning for key, tuning in asked.items() if key in self._measured]

    def _best(self, best: Tuning, others: Iterable[Tuning]) -> Rounds[Tuning]:
        challenger = max((yield from self._try(others)), key=self._score, default=best)
        return challenger if self._score(challenger) >= self._score(best) + _LEAST_GAIN_DB else best

    def _improved(self, best: Tuning, enough_db: float) -> Rounds[Tuning]:
        """Tries the settings that cost no cycles, one kind at a time."""
        masks = [{"mask": mask} for mask in _MASKS if "mask" in self.of(best).features]
        is_refined = "refined" in self.of(best).features
        unsaid = None if self._start.ranges else "histogram"
        ranges = [{"ranges": None if method == unsaid else method} for method in get_args(Ranges)]
        scalings = [{"equalize": equalize} for equalize in (False, True)]
        weights = [scaling | {"correct_bias": correct} for scaling in scalings for correct in (False, True)]
        kinds: list[list[dict[str, Any]]] = [masks, ranges, [] if is_refined else weights, masks]
        for changes in kinds:
            # In 16 bits the other ways also allow finer steps, which may gain much more.
            is_hopeless = (
                changes is ranges and is_refined and best.precision != "16a8w" and len(self.of(best).costs) > FEW_LAYERS
            )
            if self._score(best) < enough_db and not (
                is_hopeless and self._score(best) < enough_db - _MOST_DB_FROM_RANGES
            ):
                best = yield from self._best(best, [replace(best, **change) for change in changes])
        return best

    def _with_floats(self, best: Tuning, needed_db: float) -> Rounds[Tuning]:
        """Leaves one kind of operator after another in float, but never the last kind."""
        kinds: dict[str, list[str]] = {}
        for name in (name for name in self.of(best).costs if name not in (INPUTS, OUTPUTS)):
            kinds.setdefault(name.rpartition(":")[2].partition("#")[0], []).append(name)
        while self._score(best) < needed_db and len(kinds) > 1:
            better = yield from self._best(best, [self._with(best, names, "float") for names in kinds.values()])
            if better == best:
                break
            best, kinds = better, {kind: names for kind, names in kinds.items() if names[0] not in _in_float(better)}
        return best

    def _by_rank(self, wide: Tuning, names: list[str], narrow: Measured, needed_db: float) -> Rounds[Tuning]:
        """Leaves in 16 bits only the layers around the noisiest tensors. Each guess ranks what is left anew."""
        kept, floor_db = set[str](), self.of(wide).snr_db
        for _ in range(_MOST_ROUNDS_OF_GUESSES if floor_db > needed_db else 0):
            guesses = [layers_to_widen(narrow, kept, floor_db, needed_db + more) for more in _GUESSES_DB]
            tunings = [self._with(wide, [name for name in names if name not in guess], "int8") for guess in guesses]
            tried = yield from self._try(tunings)
            if enough := [tuning for tuning in tried if self._score(tuning) >= needed_db]:
                return enough[0]
            if tunings[-1] not in tried or guesses[-1] == kept:
                break
            kept, narrow = guesses[-1], self.of(tunings[-1])
        return wide

    def _narrowed(self, best: Tuning, names: list[str], precision: ModulePrecision, needed_db: float) -> Rounds[Tuning]:
        """Tries the costliest run of layers, and halves it if it loses too much. Runs keep conversions few."""
        costs, runs, trials = self.of(best).costs, _halves(names), 0
        least = _LEAST_SHARE_OF_COST * sum(costs.values()) if precision == "int8" else 0

        def cost(run: list[str]) -> int:
            return sum(costs[name] for name in run)

        while (runs := sorted((run for run in runs if cost(run) >= least), key=cost)) and trials < _MOST_NARROWINGS:
            batch, runs, base = runs[::-1][:_TRIALS_AT_ONCE], runs[:-_TRIALS_AT_ONCE], best
            tunings = [self._with(base, run, precision) for run in batch]
            if len((yield from self._try(tunings))) < len(batch):
                break
            trials += len(batch)
            for run, tuning in zip(batch, tunings, strict=True):
                if self._score(tuning) < needed_db:
                    runs += _halves(run) if len(run) > 1 else []
                elif best == base:
                    best = tuning
                else:  # It holds alone, and must be tried again on top of the other.
                    runs.append(run)
        return best

    def _with(self, tuning: Tuning, names: list[str], precision: ModulePrecision) -> Tuning:
        layers = tuning.layers | dict.fromkeys(names, precision)
        said = {name: own for name, own in layers.items() if own != tuning.precision or name in self._start.layers}
        return replace(tuning, layers=said)


def _in_float(tuning: Tuning) -> list[str]:
    return [name for name, precision in tuning.layers.items() if precision == "float"]


def _halves(names: list[str]) -> list[list[str]]:
    return [half for half in (names[: len(names) // 2], names[len(names) // 2 :]) if half]


def _key(tuning: Tuning) -> bytes:
    """The settings that decide the measured accuracy."""
    return msgspec.json.encode(
        replace(tuning, quantized_io=False, channels_last=False, vela_flags=()), order="deterministic"
    )
