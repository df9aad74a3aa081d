"""Tries out what one might do about a layer that quantization spoils, so that only what helped is advised."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from toolchain.config.setup import Setup
from toolchain.engine.graph.goal import Rounds
from toolchain.plan.chain import Chain, trial_name
from toolchain.plan.planner import Planner
from toolchain.spec.diagnosis import BadLayer
from toolchain.spec.params import Measure
from toolchain.spec.tuning import Measured, Tuning

_MASK = -20.0


def with_tried_advice(bad: BadLayer, chain: Chain, planner: Planner) -> Rounds[BadLayer]:
    tasks = {}
    for advice, setup in _ideas(bad, chain.setup):
        assert setup.build.quantize is not None
        trial = chain.branch(setup, before="quantize", trial=("diagnose", trial_name(advice)))
        tasks[advice] = planner.add(trial, "measure", Measure(setup.build.quantize, ranks_layers=False))
    outcomes = yield list(tasks.values())
    reports = {advice: outcomes[task].report for advice, task in tasks.items() if task in outcomes}
    reached = {
        advice: msgspec.json.decode(report, type=Measured).snr_db for advice, report in reports.items() if report
    }
    helped = [
        f"{advice} gave {snr_db:.1f} dB" for advice, snr_db in reached.items() if snr_db >= chain.setup.expect.needed_db
    ]
    if reached and not helped:
        helped = [
            f"not enough when tried: {', '.join(f'{advice} ({snr_db:.1f} dB)' for advice, snr_db in reached.items())}"
        ]
    return replace(bad, remedy="; ".join(filter(None, (bad.remedy, *helped))) or "no simple change is known to help")


def _ideas(bad: BadLayer, setup: Setup) -> Iterator[tuple[str, Setup]]:
    choices, tuning, quantize = setup.case.choices, setup.tuning, setup.build.quantize
    assert quantize is not None

    def choosing(**changes: object) -> Setup:
        return replace(setup, case=replace(setup.case, choices=replace(choices, **changes))).tuned(tuning)

    if "mask" in bad.remedy:
        yield f"masking with {_MASK:g}", setup.tuned(replace(tuning or Tuning(), mask=_MASK))
    if "16a8w" not in quantize.precisions and not (tuning and tuning.precision):
        yield 'Quantization("16a8w")', choosing(precision="16a8w")
    if bad.module:
        yield (
            f'Quantization(modules={{"{bad.module}": "float"}})',
            choosing(by_name=choices.by_name | {bad.module: "float"}),
        )
