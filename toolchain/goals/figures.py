"""`doit quantize` and `doit lower`: build that far, and print the figures known by then. They judge nothing."""

import contextlib
from collections.abc import Sequence

import msgspec

from toolchain.checks.cost import whole_cost
from toolchain.config.workspace import BUILD
from toolchain.engine.cache.store import DamagedBlobError
from toolchain.goals.build import Build
from toolchain.plan.chain import Chain
from toolchain.reports.run_record import RunRecord
from toolchain.reports.summary import COST_HEADING, MOST_ROWS_OF_SINGLE_CASES, cost_cells
from toolchain.spec.stage_reports import Compiled, Exported, Lowered


class _WithFigures(Build):
    heading: tuple[str, ...]
    stage: str

    def plan(self) -> list[Chain]:
        self.notes: list[str] = []
        return super().plan()

    def cells(self, chain: Chain) -> tuple[str, ...] | None:
        raise NotImplementedError

    @classmethod
    def after_all(cls, goals: Sequence[Build], record: RunRecord) -> None:
        found = {chain.name: (goal, chain) for goal in goals if isinstance(goal, cls) for chain in goal.built_chains()}
        rows = []
        for goal, chain in found.values() if len(found) <= MOST_ROWS_OF_SINGLE_CASES else ():
            with contextlib.suppress(DamagedBlobError, OSError):  # The next stage that needs the file mends it.
                if cells := goal.cells(chain):
                    rows.append((chain.setup.model, chain.setup.case.name, chain.setup.target.name, *cells))
        record.closing_lines += (note for goal in goals if isinstance(goal, cls) for note in goal.notes)
        if rows:
            record.figures.append((("model", "case", "target", *cls.heading), rows))

    def built_chains(self) -> list[Chain]:
        outcomes = self.context.scheduler.outcomes
        return [
            chain
            for chain in self.chains
            if self.stage in chain.tasks
            and all(task in outcomes and outcomes[task].record for task in chain.tasks.values())
        ]


class Quantize(_WithFigures):
    heading, stage = ("vs float", "held-out vs float", "top-1 (float)"), "quantize"

    def cells(self, chain: Chain) -> tuple[str, ...] | None:
        from toolchain.checks.evidence import MismatchError
        from toolchain.plan.early_evidence import evidence_so_far

        # A shared cache has the quantized graph, but not its outputs for private samples.
        self.context.scheduler.read(chain.tasks["quantize"], "quantized.npz")
        evidence = evidence_so_far(chain, self.context.scheduler)
        try:
            pairs = list(evidence.compare("quantization", "float", "quantized"))
        except MismatchError:
            return None
        decibels = ([pair.distance.snr_db for pair in pairs if pair.held_out == held_out] for held_out in (False, True))
        top1 = evidence.top1
        return (
            *(f"{min(values):.1f} dB" if values else "" for values in decibels),
            f"{top1['quantized']:g}% ({top1['float']:g}%)" if top1 else "",
        )


class Lower(_WithFigures):
    heading, stage = ("delegates", *COST_HEADING), "export"

    def cells(self, chain: Chain) -> tuple[str, ...] | None:
        def read(stage: str, name: str) -> bytes | None:
            return self.context.scheduler.read(chain.tasks[stage], name) if stage in chain.tasks else b"{}"

        lowering = "lower" if chain.setup.case.kind == "graph" else "compile"
        if lowering not in chain.tasks:
            return None
        texts = [read("export", "export.json"), read(lowering, "lower.json"), read("compile", "compile.json")]
        if None in texts:
            return None
        exported, lowered, compiled = (
            msgspec.json.decode(text or b"", type=kind)
            for text, kind in zip(texts, (Exported, Lowered, Compiled), strict=True)
        )
        if compiled.unexamined:
            self.notes.append(f"{chain.name} was not probed for faults of the compiler; `doit test` checks its values")
        program = "model.tflite" if "tflite" in chain.setup.case.kind else "model.pte"
        flash = (self.context.workspace.root / BUILD / chain.folder / program).stat().st_size
        cpu_ops = sorted({fallback.operator for fallback in lowered.fallbacks})
        return str(lowered.delegates), *cost_cells(whole_cost(exported, lowered, compiled, flash, None), cpu_ops)
