"""Decides which workarounds a graph gets.

A form only makes a graph suspect: whether Vela trips over it also depends on sizes, scales and memory. So a graph
that is suspect or small is compiled and simulated first, and is left alone if it is right. Otherwise it gets the
workarounds that match, less those that it turns out not to need.
"""

import functools
import importlib.metadata
import math
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from toolchain.engine.workers.parallel import in_fork
from toolchain.stages.workarounds.merging import CONVOLUTIONS
from toolchain.stages.workarounds.probes import all_agree, is_right, make_probes
from toolchain.stages.workarounds.table import KNOWN, SUSPECTS, TIERS
from toolchain.stages.workarounds.tosa_file import TosaFile
from toolchain.stages.workarounds.workaround import Workaround

Compiler = Callable[[bytes, Sequence[str]], tuple[bytes, int | None]]
"""Takes TOSA and further flags for Vela. It gives the payload, and the size of the fast scratch if that is known."""

_MOST_TRIALS_TO_DROP = 48
# The time of the reference model and of the simulator grows with this, so a larger graph must be suspect to be run.
_MOST_PRODUCTS_OF_A_SMALL_GRAPH = 10**7


class Site(NamedTuple):
    """A workaround, and the operator that it matches."""

    workaround: Workaround
    block: int
    position: int
    tensor: str


class Repaired(NamedTuple):
    tosa: bytes
    vela_flags: tuple[str, ...] = ()
    sites: Sequence[Site] = ()


def repair(tosa: bytes, accelerator: str, compile_tosa: Compiler) -> Repaired:
    """A graph that nothing cures comes back as it was, for the `compiler` check to fail."""
    file = _read(tosa)
    find = functools.partial(_sites, file, accelerator)
    if _products(file) > _MOST_PRODUCTS_OF_A_SMALL_GRAPH and not find(SUSPECTS):
        return Repaired(tosa)
    if not (probes := make_probes(tosa, file.blocks)):
        return apply(tosa, find(KNOWN))

    @functools.cache
    def cures(sites: tuple[Site, ...]) -> bool:
        changed = apply(tosa, sites)
        return bool(in_fork(lambda: is_right(*compile_tosa(changed.tosa, changed.vela_flags), probes)))

    if all_agree(probes) and cures(known := find(KNOWN)):
        return apply(tosa, known)
    sufficient = next((sites for sites in map(find, ((), *TIERS)) if cures(sites)), ())
    return apply(tosa, _fewest(sufficient, cures))


def apply(tosa: bytes, sites: Sequence[Site]) -> Repaired:
    if not sites:
        return Repaired(tosa)
    file = _read(tosa)
    operators = [file.blocks[site.block].operators[site.position] for site in sites]
    for site, operator in zip(sites, operators, strict=True):
        if operator in (block := file.blocks[site.block]).operators:  # Or an earlier workaround has replaced it.
            site.workaround.change(block, operator)
    flags = dict.fromkeys(flag for site in sites for flag in site.workaround.vela_flags)
    return Repaired(file.write(), tuple(flags), sites)


def _read(tosa: bytes) -> TosaFile:
    """ExecuTorch delegates a layer that does nothing as an empty graph. A constant gives workarounds a site."""
    file = TosaFile(tosa)
    if not file.blocks[0].operators:
        file.blocks[0].constant(0, "INT8").name = "an empty delegate"
    return file


def _products(file: TosaFile) -> int:
    """An operator without weights counts one for each element."""
    total = 0
    for operator in (one for block in file.blocks for one in block.operators if one.inputs and one.outputs):
        shape = operator.output.shape
        taps = math.prod(operator.inputs[1].shape) // shape[-1] if operator.kind in CONVOLUTIONS else 1
        total += taps * math.prod(shape)
    return total


def _sites(file: TosaFile, accelerator: str, workarounds: Sequence[Workaround]) -> tuple[Site, ...]:
    return tuple(
        Site(workaround, number, position, operator.output.name)
        for workaround in workarounds
        if any(fnmatchcase(_vela_version(), one) for one in workaround.vela_versions)
        and any(fnmatchcase(accelerator, one) for one in workaround.npus)
        for number, block in enumerate(file.blocks)
        for position, operator in enumerate(block.operators)
        if operator.outputs and workaround.matches(block, operator)
    )


@functools.cache
def _vela_version() -> str:
    return importlib.metadata.version("ethos-u-vela")


def _fewest(sites: tuple[Site, ...], cures: Callable[[tuple[Site, ...]], bool]) -> tuple[Site, ...]:
    """Drops halves, then quarters, and so on. The last sites go first, since they are the least specific."""
    pending = [sites] if sites else []
    for _ in range(_MOST_TRIALS_TO_DROP):
        if not pending:
            break
        group = pending.pop(0)
        if cures(rest := tuple(site for site in sites if site not in group)):
            sites = rest
        elif len(group) > 1:
            pending += (group[len(group) // 2 :], group[: len(group) // 2])
    return sites
