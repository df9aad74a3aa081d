"""Finds the first bad layer of a chain that has been checked.

The `diagnose` stage mostly names it. But only the reference model and our simulator show what is inside a delegate. For
a fault elsewhere, as on Vulkan or the FVP, the model is cut off after one layer or another and built again. Each such
trial is made of cached steps, so a search that was stopped goes on where it was.
"""

import math
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from toolchain.engine.cache.action import ActionError
from toolchain.engine.graph.goal import Rounds
from toolchain.engine.graph.task import Task
from toolchain.goals.advice import with_tried_advice
from toolchain.plan.chain import Chain
from toolchain.plan.planner import Planner
from toolchain.plan.remedies import remedy_for
from toolchain.runners import tosa_reference
from toolchain.spec.diagnosis import (
    BadLayer,
    Compare,
    Cut,
    CutComparison,
    CutPoint,
    Diagnose,
    Diagnosis,
    LayerErrors,
    SearchSpace,
    Suspect,
)

# It is fixed, and not the number of cores, so that every machine makes the same trials and names the same layer.
_TRIALS_AT_ONCE = 2

TryCuts = Callable[[list[str]], Rounds[dict[str, CutComparison]]]


class _UnreachedError(Exception):
    """The build was stopped before a task that the search needs."""


class _OverLimitError(Exception):
    """The next trials would build more layers than the search may."""


def measuring_task(chain: Chain, planner: Planner) -> Task:
    build = chain.setup.build
    params = Diagnose(chain.setup.expect, build.compile if build.lower.dialect.npu else None)
    return chain.tasks.get("diagnose") or planner.add(chain, "diagnose", params)


def find_first_bad_layer(
    chain: Chain, planner: Planner, most_layers: float = math.inf
) -> Rounds[Diagnosis | ActionError | None]:
    """`most_layers` limits how many layers the trials may build between them."""
    try:
        (report,) = yield from _reports([[measuring_task(chain, planner)]])
        errors = msgspec.json.decode(report, type=LayerErrors)
        bad_layer = errors.first_bad_layer
        if bad_layer and chain.setup.build.quantize:
            bad_layer = yield from with_tried_advice(bad_layer, chain, planner)
        elif not bad_layer and (space := errors.search):
            suspect = errors.suspect or (yield from _search(chain, planner, space, most_layers))
            bad_layer = _with_remedy(suspect, space, chain) if suspect else None
    except ActionError as error:
        return error
    except _UnreachedError:
        return None
    except _OverLimitError:
        return Diagnosis(snr_db=errors.snr_db, is_unfinished=True)
    return Diagnosis(first_bad_layer=bad_layer, snr_db=errors.snr_db)


def bisect(points: dict[str, CutPoint], try_cuts: TryCuts) -> Rounds[tuple[str, CutComparison] | None]:
    """A layer that is bad while every layer that it reads is good."""
    ends = [name for name, point in points.items() if point.is_output] or list(points)[-1:]
    tried: dict[str, CutComparison] = {}
    culprit = None
    while ends and culprit is None:
        batch, ends = ends[:_TRIALS_AT_ONCE], ends[_TRIALS_AT_ONCE:]
        tried |= yield from try_cuts(batch)
        culprit = next((name for name in batch if tried[name].is_bad), None)
    cleared: set[str] = set()
    while culprit and (suspects := [name for name in _ancestors(culprit, points) if name not in cleared]):
        spread = (suspects[len(suspects) * part // (_TRIALS_AT_ONCE + 1)] for part in range(_TRIALS_AT_ONCE, 0, -1))
        batch = list(dict.fromkeys(spread))
        tried |= yield from try_cuts(batch)
        # The latest comes first: if it is good, a fault before it does not reach the culprit.
        for name in batch:
            if not tried[name].is_bad:
                cleared |= {name, *_ancestors(name, points)}
            elif name not in cleared and name in _ancestors(culprit, points):
                culprit = name
    return (culprit, tried[culprit]) if culprit else None


def _ancestors(name: str, points: dict[str, CutPoint]) -> list[str]:
    """The cut points that this one is computed from, in the order of the graph."""
    found, pending = set(), list(points[name].reads)
    while pending:
        if (earlier := pending.pop()) not in found:
            found.add(earlier)
            pending += points[earlier].reads
    return [other for other in points if other in found]


def _search(chain: Chain, planner: Planner, space: SearchSpace, most_layers: float) -> Rounds[Suspect | None]:
    points = {point.layer.node: point for point in space.points}

    def try_cuts(names: list[str]) -> Rounds[dict[str, CutComparison]]:
        nonlocal most_layers
        if (most_layers := most_layers - sum(1 + len(_ancestors(name, points)) for name in names)) < 0:
            raise _OverLimitError
        reports = yield from _reports([_trial(chain, planner, space, points[name]) for name in names])
        pairs = zip(names, reports, strict=True)
        return {name: msgspec.json.decode(report, type=CutComparison) for name, report in pairs}

    found = yield from bisect(points, try_cuts)
    return found and Suspect(points[found[0]].layer, f"with the model cut off here, {found[1].figures}")


def _with_remedy(suspect: Suspect, space: SearchSpace, chain: Chain) -> BadLayer:
    layer = suspect.layer
    grid = next((point.grid for point in space.points if point.layer == layer), None)
    remedy = remedy_for(layer, grid, chain.setup.build, compiled=space.compiled)
    return BadLayer(layer.node, layer.operator, layer.module, suspect.figures, remedy)


def _trial(chain: Chain, planner: Planner, space: SearchSpace, point: CutPoint) -> list[Task]:
    setup = replace(chain.setup, case=replace(chain.setup.case, methods=()))
    build = replace(setup.build, lower=replace(setup.build.lower, quantized_io=False))
    if space.compiled:
        setup = replace(setup, build=build)
    else:
        setup = replace(setup, build=replace(build, compile=None), forced_runner=tosa_reference.RUNNER)
    trial = chain.branch(setup, before="lower", trial=("diagnose", point.layer.node))
    shared = len(trial.tasks)
    planner.add(trial, "cut", Cut(point.layer.node, space.sample))
    planner.extend(trial, "lower", "execute")
    planner.add(trial, "compare", Compare(space.compiled, point.grid, space.narrowest_float, space.worst_db))
    return list(trial.tasks.values())[shared:]


def _reports(trials: list[list[Task]]) -> Rounds[list[bytes]]:
    """Asks for all the tasks, and gives the report of the last of each trial."""
    tasks = [task for trial in trials for task in trial]
    outcomes = yield tasks
    for task in tasks:
        if task in outcomes and (error := outcomes[task].error):
            raise error
    if not all(trial[-1] in outcomes and outcomes[trial[-1]].report for trial in trials):
        raise _UnreachedError
    return [outcomes[trial[-1]].report or b"" for trial in trials]
