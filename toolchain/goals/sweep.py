"""`doit sweep`: each case on many NPU configurations, which share every step that comes before the compiler."""

import shlex
import sys
from collections.abc import Iterator

from msgspec.structs import replace

from toolchain.config.sweep import Grid, SweptCase, configurations, load_grid
from toolchain.engine.graph.goal import Outcomes
from toolchain.goals.test import Test
from toolchain.plan.chain import Chain
from toolchain.plan.selection import Pick
from toolchain.reports.run_record import RunRecord
from toolchain.reports.sweep import SweepReport
from toolchain.reports.text import Printer
from toolchain.reports.trade_offs import fastest
from toolchain.runners import simulator
from toolchain.spec.errors import FAILURE, NoMatchError, UsageError, suggestion
from toolchain.spec.names import folder_of
from toolchain.spec.result import Result
from toolchain.spec.target import Target, npu_dialect, product_of

# A result that names no stage, or the compiler, says something of one configuration. Any other is the model's error.
_STAGES_OF_ONE_CONFIGURATION = (None, "compile")


class Sweep(Test):
    runs_pytest = False
    has_many_tasks = True
    announces_failures = False

    def plan(self) -> list[Chain]:
        self._file, self._pick = map(self.context.options.of_verbs.get, ("sweep", "pick"))
        self._reports: list[SweepReport] = []
        grid = load_grid(self.context.workspace.root, self._file)
        by_case: dict[tuple[str, str], list[Pick]] = {}
        for pick in self.selection.picks:
            # ExecuTorch's tests fix their own configuration, and so do compiled programs.
            if pick.target.config.backend == "ethos-u" and not pick.case.test and not pick.case.npu:
                by_case.setdefault((pick.model, pick.case.name), []).append(pick)
        self._cases = [self._plan_case(picks, grid) for picks in by_case.values()]
        self._refuse_mistakes()
        return [chain for _, chains in self._cases for chain in chains]

    def wants_diagnosis(self, chain: Chain, outcomes: Outcomes) -> bool:
        return False

    def results(self) -> Iterator[Result]:
        """Writes each case's pages. Only the results that are no rows of those count for the run."""
        yield from self.model_errors()
        for case, chains in self._cases:
            rows = []
            for result in filter(None, map(self.result_of, chains)):
                if result.stage in _STAGES_OF_ONE_CONFIGURATION:
                    rows.append(result)
                else:
                    yield replace(result, target=case.configurations[str(result.target)].base.name)
            if rows:
                self._reports.append(SweepReport(case, rows, self.context.workspace))
                self._reports[-1].write(self.context.scheduler.folder)

    def conclude(self, record: RunRecord) -> int:
        """A configuration that fails is a finding; it fails the run only if it was picked, or if all of them do."""
        status = super().conclude(record)
        record.sections.append(self._print)
        for report in self._reports:
            record.results_of_sections += report.results
            rows = [row for row in report.rows if self._pick in (None, row.name)]
            if not fastest(rows) and any(row.verdict != "skipped" for row in rows):
                status = max(status, FAILURE)
        return status

    def folders(self) -> set[str]:
        return {case.folder for case, _ in self._cases}

    def _plan_case(self, picks: list[Pick], grid: Grid) -> tuple[SweptCase, list[Chain]]:
        planner, model, listed = self.context.planner, picks[0].model, picks[0].case
        case, chains = SweptCase(model, listed.name, folder_of(model, listed.name, "_sweep")), []
        for accelerator in grid.npus:
            base = _nearest([pick.target for pick in picks], accelerator)
            lowered_in = f"{case.folder}/" + folder_of(f"{base.name}.{npu_dialect(accelerator)}")
            for variant in configurations(grid, accelerator, base):
                case.configurations[variant.name] = variant
                # An FVP's ELF is built for one configuration, so a sweep cannot use it.
                setup = replace(planner.setup(Pick(model, listed, variant.target)), forced_runner=simulator.RUNNER)
                if tuning := planner.tunings(model).get((listed.name, base.name)):
                    setup = setup.tuned(replace(tuning, vela_flags=()))  # Vela's options are what a sweep varies.
                chain = planner.chain(setup, "lower", lowered_in, base.name)
                # The folder is below the lowering's, so that its files are withdrawn when those change.
                chain.folder, chain.owner = f"{lowered_in}/{folder_of(variant.name)}", variant.name
                chains.append(planner.extend(chain, "compile", "check"))
        return case, chains

    def _refuse_mistakes(self) -> None:
        cases, pick = [case for case, _ in self._cases], self._pick
        if not cases and not self.context.options.shard and all(self.selection.listings.values()):
            raise NoMatchError(f"{self.selector.text}: no selected case has an Ethos-U target that it leaves open")
        if pick and len(cases) > 1:
            raise UsageError(f"--pick needs one case, such as sweep:{cases[0].model}:{cases[0].case}")
        if pick and cases and pick not in cases[0].configurations:
            raise UsageError(f"--pick: there is no configuration {pick}.{suggestion(pick, cases[0].configurations)}")

    def _print(self, printer: Printer) -> None:
        for report in self._reports:
            if self._pick is None:
                selector = f"sweep:{report.sweep.model}:{report.sweep.case}:{self.selection.patterns[2]}"
                words = [selector.removesuffix(":*"), *(["--sweep", self._file] if self._file else [])]
                report.print(printer, shlex.join(words))
            for row in (row for row in report.rows if row.name == self._pick):
                if row.verdict != "pass":
                    printer.line(f"{row.name} does not pass: {row.reason or 'it is over budget'}")
                sys.stdout.buffer.write(report.target_file(row.name))
                sys.stdout.flush()


def _nearest(targets: list[Target], accelerator: str) -> Target:
    """The target that a configuration extends: in int8, for the same kind of NPU, and extending the fewest others."""

    def distance(target: Target) -> tuple[object, ...]:
        config, own = target.config, target.config.ethos_u.accelerator
        other_tosa = npu_dialect(own) != npu_dialect(accelerator)
        other_npu = product_of(own) != product_of(accelerator)
        return config.quantization.precision != "int8", other_tosa, len(target.lineage), other_npu, target.name

    return min(targets, key=distance)
