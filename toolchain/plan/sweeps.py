"""One case on many NPU configurations. They share every step before the compiler that their TOSA allows."""

from msgspec import Struct

from toolchain.config.sweep import Configuration, Grid, configurations
from toolchain.plan.chains import Chain, Place, Planner
from toolchain.plan.selection import Pick
from toolchain.plan.selector import SWEEP_FOLDER
from toolchain.spec.target import Target, npu_dialect, product_of


class Sweep(Struct, frozen=True):
    model: str
    case: str
    folder: str
    configurations: dict[str, Configuration] = {}
    chains: dict[str, Chain] = {}


def plan_sweeps(picks: list[Pick], grid: Grid, planner: Planner) -> list[Sweep]:
    """ExecuTorch's tests fix their own configuration, so they have none."""
    by_case: dict[tuple[str, str], list[Pick]] = {}
    for pick in picks:
        if pick.target.config.backend == "ethos-u" and not pick.case.test:
            by_case.setdefault((pick.model, pick.case.name), []).append(pick)
    return [_sweep(picks, grid, planner) for picks in by_case.values()]


def _sweep(picks: list[Pick], grid: Grid, planner: Planner) -> Sweep:
    model, case = picks[0].model, picks[0].case
    sweep = Sweep(model, case.name, f"{model}/{case.name}/{SWEEP_FOLDER}")
    for accelerator in grid.npus:
        base = _nearest([pick.target for pick in picks], accelerator)
        lowering = Place((model, case.name, base.name), f"{sweep.folder}/{base.name}.{npu_dialect(accelerator)}")
        for one in configurations(grid, accelerator, base):
            # Below the lowering's folder, so that its files are withdrawn when those change.
            place = Place((model, case.name, one.name), f"{lowering.folder}/{one.name}")
            sweep.configurations[one.name] = one
            # An FVP's ELF is built for one configuration, so a sweep cannot use it.
            pick = Pick(model, case, one.target)
            sweep.chains[one.name] = planner.chain(pick, "check", "simulator", (lowering, place))
    return sweep


def _nearest(targets: list[Target], accelerator: str) -> Target:
    """The target that lends its quantization, budget and expectations: the plainest of those for the same TOSA."""

    def distance(target: Target) -> tuple[object, ...]:
        config, own = target.config, target.config.ethos_u.accelerator
        other_tosa = npu_dialect(own) != npu_dialect(accelerator)
        other_npu = product_of(own) != product_of(accelerator)
        return config.quantization.precision != "int8", other_tosa, len(target.lineage), other_npu, target.name

    return min(targets, key=distance)
