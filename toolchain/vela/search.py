"""Decides which workarounds a graph gets.

A form only makes a graph suspect: whether Vela trips over it also depends on sizes, scales and memory. So a graph
that is suspect or small is compiled and simulated first, and is left alone if it is right. Otherwise it gets the
workarounds that match, less those that it turns out not to need. Right means that the commands give the reference
model's values and have no hazard. Since the evidence decides, no workaround is tied to a version of Vela.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolchain.engine.workers.parallel import in_fork
from toolchain.rules import Driver, Rule
from toolchain.spec.params import Compile, RuleChoice
from toolchain.spec.stage_reports import AppliedWorkaround
from toolchain.tosa.forms import NEW_NAME
from toolchain.tosa.general_workarounds import KNOWN, RULES, SUSPECTS, TIERS
from toolchain.tosa.probes import all_agree, make_probes
from toolchain.tosa.tosa_file import TosaFile
from toolchain.tosa.workarounds.merging import CONVOLUTIONS
from toolchain.vela.examination import Build, Examined, examine

Compiler = Callable[[bytes, Sequence[str]], Build]
"""Takes TOSA and further flags for Vela."""

_MOST_TRIALS_TO_DROP, _TRIALS_KEPT = 48, 8
_OPERATORS_OF_A_SMALL_GRAPH = 200
# The time of the reference model and of the simulator grows with this, so a larger graph must be suspect to be run.
_MOST_PRODUCTS_OF_A_SMALL_GRAPH = 10**7


class Site(NamedTuple):
    """A workaround, and the operator that it matches."""

    workaround: Rule
    block: int
    position: int
    tensor: str


class Repaired(NamedTuple):
    tosa: bytes
    vela_flags: tuple[str, ...] = ()
    sites: Sequence[Site] = ()


class Outcome(NamedTuple):
    repaired: Repaired
    examined: Examined
    was_probed: bool = False
    """The simulator ran it on made-up inputs that can tell a right program from a wrong one."""


def repair(
    tosa: bytes, accelerator: str, compile_tosa: Compiler, choice: RuleChoice, original: bytes | None = None
) -> Outcome:
    """Compiles a graph with the workarounds that it needs. One that nothing cures comes back with its faults.

    An optimized graph is held to the values of its `original`.
    """
    if not choice.are_on:
        return Outcome(Repaired(tosa), examine(compile_tosa(tosa, ()), choice))
    file = _read(tosa)
    find = functools.partial(_sites, file, choice, accelerator)
    is_trusted = _products(file) > _MOST_PRODUCTS_OF_A_SMALL_GRAPH and not find(SUSPECTS)
    if is_trusted and not (plain := examine(compile_tosa(tosa, ()), choice)).faults:
        return Outcome(Repaired(tosa), plain)
    probes = make_probes(original or tosa, _read(original).blocks if original else file.blocks)
    # Without probes, nothing can show that a workaround for a known fault is needless.
    kept = () if probes else find(KNOWN)

    def compile_and_examine(sites: tuple[Site, ...]) -> Examined:
        changed = apply(tosa, sites)
        return examine(compile_tosa(changed.tosa, changed.vela_flags), choice, probes)

    @functools.lru_cache(_TRIALS_KEPT)
    def trial(sites: tuple[Site, ...]) -> Examined | None:
        """None if Vela refuses the graph or crashes."""
        return in_fork(lambda: compile_and_examine(sites))

    def has_no_fault(sites: tuple[Site, ...]) -> bool:
        return (found := trial(sites)) is not None and not found.faults

    def is_right(sites: tuple[Site, ...]) -> bool:
        """A program that the simulator cannot execute is not known to be right, and a workaround may let it run."""
        return (found := trial(sites)) is not None and not found.faults and not (probes and found.obstacle)

    def fewest_that(suffice: Callable[[tuple[Site, ...]], bool]) -> tuple[Site, ...] | None:
        candidates = itertools.chain([kept], map(find, TIERS))
        sufficient = next(filter(suffice, candidates), None)
        # A known workaround costs little, and each trial compiles the whole graph.
        share = min(1, _OPERATORS_OF_A_SMALL_GRAPH / len(file.blocks[0].operators)) if sufficient == find(KNOWN) else 1
        # An optimized graph must win with its workarounds anyway, so a large one gets fewer trials still.
        trials = int(share ** (2 if original else 1) * _MOST_TRIALS_TO_DROP)
        return None if sufficient is None else _fewest(sufficient, kept, suffice, trials)

    chosen = known if all_agree(probes) and is_right(known := find(KNOWN)) else fewest_that(is_right)
    # A proved miscompile must not give way to a program that only cannot be run. A hazard may, as it is seen to go.
    if chosen is None and (first := trial(kept)) and not first.miscompile:
        chosen = fewest_that(has_no_fault)
    chosen = kept if chosen is None else chosen
    examined = trial(chosen) or compile_and_examine(chosen)  # The second raises Vela's own error.
    return Outcome(apply(tosa, chosen), examined, not all_agree(probes) and not examined.obstacle)


def apply(tosa: bytes, sites: Sequence[Site]) -> Repaired:
    if not sites:
        return Repaired(tosa)
    file = _read(tosa)
    places = [(block := file.blocks[site.block], block.operators[site.position]) for site in sites]
    changes = [site.workaround.match(place) for site, place in zip(sites, places, strict=True)]
    for site, (block, operator), change in zip(sites, places, changes, strict=True):
        if callable(change) and operator in block.operators:  # Or an earlier workaround has replaced it.
            site.workaround.apply(change)
    flags = dict.fromkeys(flag for site in sites for flag in site.workaround.vela_flags)
    return Repaired(file.write(), tuple(flags), sites)


def with_known_workarounds(tosa: bytes, params: Compile) -> Repaired:
    return apply(tosa, _sites(_read(tosa), params.choice, params.accelerator or "", KNOWN))


def with_workarounds(tosa: bytes, params: Compile, applied: Sequence[AppliedWorkaround]) -> Repaired:
    """Gives a part of a graph the workarounds that the whole has got."""
    wanted = {(workaround.name, workaround.tensor) for workaround in applied}
    rules = [rule for rule in (*KNOWN, *RULES) if any(rule.name == name for name, _ in wanted)]
    sites = _sites(_read(tosa), params.choice, params.accelerator or "", rules)
    return apply(
        tosa, [site for site in sites if site.workaround.vela_flags or (site.workaround.name, site.tensor) in wanted]
    )


def _read(tosa: bytes) -> TosaFile:
    """ExecuTorch delegates a layer that does nothing as an empty graph. A constant gives workarounds a site."""
    file = TosaFile(tosa)
    if not file.blocks[0].operators:
        file.blocks[0].constant(0, "INT8").name = "an empty delegate"
    return file


def _products(file: TosaFile) -> int:
    """An operator without weights counts one for each element."""
    total = 0
    for operator in itertools.chain.from_iterable(block.operators for block in file.blocks):
        if operator.inputs and operator.outputs:
            shape = operator.output.shape
            taps = math.prod(operator.inputs[1].shape) // shape[-1] if operator.kind in CONVOLUTIONS else 1
            total += taps * math.prod(shape)
    return total


def _sites(file: TosaFile, choice: RuleChoice, accelerator: str, rules: Sequence[Rule]) -> tuple[Site, ...]:
    return tuple(
        Site(rule, number, position, operator.output.name.partition(NEW_NAME)[0])
        for rule in Driver(rules, choice, accelerator).rules
        for number, block in enumerate(file.blocks)
        for position, operator in enumerate(block.operators)
        if operator.outputs and callable(rule.match((block, operator)))
    )


def _fewest(
    sites: tuple[Site, ...], kept: tuple[Site, ...], cures: Callable[[tuple[Site, ...]], bool], trials: int
) -> tuple[Site, ...]:
    """Drops halves, then quarters, and so on. The last sites go first, since they are the least specific."""
    optional = tuple(site for site in sites if site not in kept)
    pending = [optional] if optional else []
    for _ in range(trials):
        if not pending:
            break
        group = pending.pop(0)
        if cures(rest := tuple(site for site in sites if site not in group)):
            sites = rest
        elif len(group) > 1:
            pending += (group[len(group) // 2 :], group[: len(group) // 2])
    return sites
