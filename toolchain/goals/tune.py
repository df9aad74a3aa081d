"""`doit tune`: find settings under which a case passes, write them beside its model, and test with them."""

import math
import time
from collections.abc import Sequence

import msgspec

from toolchain.config.tuning_files import save_tuning, tuning_path
from toolchain.engine.graph.goal import Rounds, together
from toolchain.engine.workers.failures import describe_os_error
from toolchain.goals.build import Build
from toolchain.goals.test import Test
from toolchain.goals.tuning_trials import Tuned, Tuner, Wishes
from toolchain.plan.chain import Chain
from toolchain.reports.run_record import RunRecord
from toolchain.reports.summary import COST_HEADING, cost_cells
from toolchain.spec.errors import UsageError
from toolchain.spec.result import Result
from toolchain.spec.sizes import format_size
from toolchain.spec.tuning import Tried, Tuning

_DEFAULT_SECONDS = "600"
_AIMS = ("cycles", "ram", "flash")


class Tune(Test):
    runs_pytest = False
    announces_failures = advises_tuning = False

    def plan(self) -> list[Chain]:
        self._tuned: dict[str, Tuned] = {}
        given = self.context.options.of_verbs.get("time-limit", _DEFAULT_SECONDS)
        try:
            self._seconds = float(given)
        except ValueError:
            self._seconds = math.nan
        if not self._seconds > 0:
            raise UsageError(f'--time-limit is "{given}"; it takes a positive number of seconds')
        self._minimize = self.context.options.of_verbs.get("minimize")
        if self._minimize not in (None, *_AIMS):
            raise UsageError(f'--minimize is "{self._minimize}"; it takes {", ".join(_AIMS[:-1])} or {_AIMS[-1]}')
        return super().plan()

    def build(self) -> Rounds[None]:
        planner, deadline = self.context.planner, time.monotonic() + self._seconds
        chains = [one for one in self.chains if "quantize" in one.tasks and not one.setup.case.test]
        tuners = (Tuner(one, planner, deadline, self._wishes(one)) for one in chains)
        found = yield from together(tuner.tune() for tuner in tuners)
        self._tuned = {chain.name: one for chain, one in zip(chains, found, strict=True)}
        self.chains = [self._as_it_will_be(chain) for chain in self.chains]
        yield from super().build()

    def conclude(self, record: RunRecord) -> int:
        """The files are written first, so that no result can tell of settings which were not saved."""
        for chain in self.chains:
            if tuned := self._tuned.get(chain.name):
                record.closing_lines.append(self._save(chain, tuned) if tuned.tuning else _unchanged(chain, tuned))
        return super().conclude(record)

    @classmethod
    def after_all(cls, goals: Sequence[Build], record: RunRecord) -> None:
        every = {name: tuned for goal in goals if isinstance(goal, Tune) for name, tuned in goal._tuned.items()}
        rows = [
            (name, when, *_cells(result))
            for name, tuned in every.items()
            for when, result in (("before", tuned.before), ("after", tuned.tuning and tuned.after))
            if result
        ]
        tried = [_trade_off(name, one) for name, tuned in every.items() if len(tuned.tried) > 1 for one in tuned.tried]
        if tried:
            record.figures.append((("tried", "settings", "on calibration data", "est. cycles", "RAM", "flash"), tried))
        if rows:
            record.figures.append((("tuning", "", "verdict", "vs float", "delegates", *COST_HEADING), rows))

    def _wishes(self, chain: Chain) -> Wishes:
        lower, given = chain.setup.lower_params(), self.context.options.of_verbs
        allowed = (name for name in ("quantized_io", "channels_last") if f"allow-{name.replace('_', '-')}" in given)
        return Wishes(self._minimize, tuple(name for name in allowed if not getattr(lower, name)))

    def _as_it_will_be(self, chain: Chain) -> Chain:
        if (tuned := self._tuned.get(chain.name)) is None or tuned.tuning is None:
            return chain
        return self.context.planner.chain(chain.setup.tuned(tuned.tuning), "check")

    def _save(self, chain: Chain, tuned: Tuned) -> str:
        assert tuned.tuning and tuned.after
        setup, root = chain.setup, self.context.workspace.root
        path, names = tuning_path(setup.file.path), (setup.case.name, setup.target.name)
        old = self.context.planner.tunings(setup.model).get(names)
        try:
            save_tuning(root, setup.file.path, *names, old, tuned.tuning)
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {describe_os_error(error)}") from None
        found = f"{path} holds the best of {tuned.candidates} candidates for {chain.name}: {tuned.tuning.describe()}"
        changed = ", ".join(_changed_values(old or Tuning(), tuned.tuning))
        sentences = (
            f"{found}. It is {_proof(tuned.after)}.",
            f" The table had {changed}{', and did not pass' * (tuned.before.verdict != 'pass')}." * bool(changed),
            " The time limit cut the search short." * tuned.ran_out_of_time,
        )
        return "".join(sentences)


def _proof(result: Result) -> str:
    if "quantization" in result.waived:
        return "unconfirmed, since `quantization` is waived"
    if not result.unseen_samples:
        return "unconfirmed, for lack of held-out data that calibration did not use"
    return "confirmed on the held-out data"


def _changed_values(old: Tuning, new: Tuning) -> list[str]:
    """The old table's settings that have another value now, so that the user can go back to them."""
    before, after = (msgspec.to_builtins(tuning) | tuning.layers for tuning in (old, new))
    keys = (key for key in before if key not in ("layers", "weight_steps", "tried") and before[key] != after.get(key))
    return [f"{key} = {msgspec.json.encode(before[key]).decode()}" for key in keys]


def _unchanged(chain: Chain, tuned: Tuned) -> str:
    if tuned.before.verdict != "pass":
        go_on = " The time limit cut the search short; run it again to go on." * tuned.ran_out_of_time
        return f"Found no tuning for {chain.name}, and changed nothing: {tuned.obstacle}.{go_on}"
    if tuned.obstacle:
        return f"{chain.name} passes, and stays as it is: {tuned.obstacle}."
    if chain.setup.tuning is None:
        return f"{chain.name} needs no tuning."
    return f"{chain.name} passes with its table in {tuning_path(chain.setup.file.path)}, which stays as it is."


def _trade_off(name: str, tried: Tried) -> tuple[str, ...]:
    sizes = map(format_size, (tried.ram_bytes, tried.flash_bytes))
    return name, tried.settings, f"{tried.snr_db:.1f} dB", f"{tried.cycles:,}", *sizes


def _cells(result: Result) -> tuple[str, ...]:
    return (
        result.ending,
        "" if result.snr_db is None else f"{result.snr_db:.1f} dB",
        "" if result.delegates is None else str(result.delegates),
        *cost_cells(result.cost, result.cpu_ops),
    )
