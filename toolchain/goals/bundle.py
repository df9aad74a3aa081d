"""`doit bundle`: test, and write a folder of C for each case that passes."""

import msgspec

from toolchain.config.workspace import BUILD
from toolchain.engine.graph.step import Constant
from toolchain.goals.test import Test
from toolchain.plan.chain import Chain
from toolchain.plan.rules import tool_versions
from toolchain.reports.run_record import RunRecord
from toolchain.spec import bundle
from toolchain.spec.c_names import CaseName, distinct_identifiers, may_collide
from toolchain.spec.cross_tools import driver_sources, firmware_tools
from toolchain.spec.result import DATA_TO_ADD, NOT_MEASURED, Result


class Bundle(Test):
    runs_pytest = False

    def plan(self) -> list[Chain]:
        chains, templates, programs = super().plan(), list[Constant](), {}
        if self.context.options.of_verbs.get("firmware"):
            templates, programs = (
                list(self.context.planner.templates("firmware", bundle.FIRMWARE_PREFIX)),
                firmware_tools(),
            )
            templates += (Constant.of(bundle.DRIVER_PREFIX + name, data) for name, data in driver_sources().items())
        identifiers = self._identifiers()
        for chain in (chain for chain in chains if "check" in chain.tasks):
            setup, tools = chain.setup, tool_versions(task.step.rule for task in chain.tasks.values())
            names = (setup.model, setup.case.name, setup.target.name)
            options = setup.target.config.bundle
            name = options.name or identifiers[setup.model, setup.case.name]
            params = bundle.Bundle(*names, options, setup.build.compile, tools, name, programs)
            self.context.planner.add(chain, "bundle", params, templates)
        return chains

    def _identifiers(self) -> dict[CaseName, str]:
        """Identifiers do not depend on the selector, so other models are listed too if they could collide."""
        selected = {pick.model for pick in self.selection.picks}
        models = [name for name in self.context.workspace.models if any(may_collide(name, other) for other in selected)]
        listings = self.context.listings.of(models).items()
        return distinct_identifiers(
            (model, case.name) for model, listing in listings if listing for case in listing.cases
        )

    def completed(self, result: Result, chain: Chain) -> Result:
        task = chain.tasks.get("bundle")
        if task is None or (outcome := self.context.scheduler.outcomes.get(task)) is None:
            return result
        if outcome.error:
            return self.context.results.of_crash(chain, task, outcome.error)
        if outcome.report and task.layout and result.may_be_shipped:
            result.bundle = f"{BUILD}/{chain.folder}/{task.layout.subfolder}"
            bundled = msgspec.json.decode(outcome.report, type=bundle.Bundled)
            result.warnings += bundled.notes
            result.firmware = bundled.firmware
        return result

    def fails_the_run(self, result: Result) -> bool:
        return result.bundle is None

    def note(self, result: Result, record: RunRecord) -> None:
        super().note(result, record)
        if result.bundle:
            record.closing_lines.append(f"Wrote {result.bundle}/")
        elif result.verdict == "pass":
            record.closing_lines.append(f"No bundle for {result.name}: its accuracy {NOT_MEASURED}.{DATA_TO_ADD}")
        else:
            record.closing_lines.append(f"No bundle for {result.name}: its verdict is {result.verdict}")
        if sizes := result.firmware:
            flash = f"{sizes.flash_bytes:,} bytes of flash ({sizes.code_bytes:,} of them code)"
            driver = "Arm's driver" if sizes.has_arms_driver else "a stand-in driver"
            passed = f"Its firmware passed the self-check on QEMU: {flash}, {sizes.ram_bytes:,} of RAM"
            record.closing_lines.append(f"{passed}, with {driver}")
