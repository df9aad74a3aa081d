"""Chooses among the forms of a TOSA graph by what Vela says that they cost.

Each form is compiled with its neighbours, and stays if it saves cycles and also work or traffic in the commands. The
whole graph then has to gain too.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from toolchain.engine.workers.parallel import Forked
from toolchain.ethosu.errors import SimulatorError
from toolchain.ethosu.work import work_of
from toolchain.rules import Driver
from toolchain.spec.params import Compile
from toolchain.tosa.forms import NEW_NAME, Form, Site, adopt, displaced, in_order
from toolchain.tosa.graph import Block, Operator
from toolchain.tosa.neighbourhood import outline, without_and_with
from toolchain.tosa.optimizations import RULES
from toolchain.tosa.tosa_file import TosaFile
from toolchain.vela.examination import Build
from toolchain.vela.search import Compiler, with_known_workarounds

# A form for less than this share of a graph's values is not worth a trial.
_LEAST_SHARE = 1 / 4000
_LANES = 16


class Adopted(NamedTuple):
    rule: str
    tensor: str
    cycles_saved: int


class Optimized(NamedTuple):
    tosa: bytes
    vela_flags: tuple[str, ...]
    build: Build
    plain: Build
    adopted: list[Adopted]


def optimize(tosa: bytes, params: Compile, compile_tosa: Compiler, *, may_grow: bool = True) -> Optimized | None:
    """RAM may grow by the share by which cycles fall. Unless it `may_grow`, neither RAM nor flash does."""
    if not params.choice.are_on or not _Search(tosa, params).has_a_form():
        return None
    with contextlib.closing(Forked()) as child:  # Vela may crash on a form.
        trials = _Trials(functools.partial(child.call, compile_tosa), params)
        if (plain := trials.whole(tosa)) is None:
            return None
        for is_frugal in (False, True) if may_grow else (True,):
            search = _Search(tosa, params, functools.partial(trials.saving, plain, is_frugal))
            if not (adopted := search.run()):
                break
            build, flags = trials.within_the_ram(changed := search.written(), plain, is_frugal)
            if build and _wins(build, plain) and (_is_worth_its_ram if may_grow else is_no_larger)(build, plain):
                return Optimized(changed, flags, build, plain, adopted)
    return None


class _Trials:
    def __init__(self, compile_tosa: Callable[[bytes, Sequence[str]], Build | None], params: Compile) -> None:
        self._compile, self._params = compile_tosa, params
        self._parts: dict[Hashable, Build | None] = {}

    def whole(self, tosa: bytes, *flags: str) -> Build | None:
        """Some graphs compile only with workarounds."""
        if build := self._compile(tosa, flags):
            return build
        repaired = with_known_workarounds(tosa, self._params)
        return self._compile(repaired.tosa, (*flags, *repaired.vela_flags)) if repaired.sites else None

    def within_the_ram(self, tosa: bytes, plain: Build, is_frugal: bool) -> tuple[Build | None, tuple[str, ...]]:
        """Vela takes as much RAM for buffers as it likes, unless an option holds it back."""
        build, held = self.whole(tosa), f"--arena-cache-size={plain.report.ram_bytes}"
        # With a dedicated SRAM that option is the board's to set, and a user's own options have the last word.
        is_open = not re.search("--(arena-cache-size|optimise)", " ".join(self._params.flags))
        if is_open and build and build.report.ram_bytes > plain.report.ram_bytes and not build.fast_scratch_bytes:
            smaller = self.whole(tosa, held)
            is_smaller = smaller and smaller.report.ram_bytes < build.report.ram_bytes
            if smaller and is_smaller and _wins(smaller, plain) and (is_frugal or _is_worth_its_ram(smaller, build)):
                return smaller, (held,)
        return build, ()

    def saving(self, plain: Build, is_frugal: bool, file: TosaFile, *parts: Block) -> int:
        old, new = (self._part(file, part) for part in parts)
        if not (old and new and _wins(new, old)):
            return 0
        fits = new.report.ram_bytes <= max(old.report.ram_bytes, plain.report.ram_bytes)
        return old.report.cycles - new.report.cycles if fits and (not is_frugal or is_no_larger(new, old)) else 0

    def _part(self, file: TosaFile, block: Block) -> Build | None:
        if (key := outline(block)) not in self._parts:
            self._parts[key] = self._compile(file.part(block), ())
        return self._parts[key]


class _Search:
    def __init__(
        self, tosa: bytes, params: Compile, saving: Callable[[TosaFile, Block, Block], int] = lambda *_: 0
    ) -> None:
        """`saving` tells the cycles by which the second of two blocks beats the first."""
        self._file, self._saving = TosaFile(tosa), saving
        self._block = self._file.blocks[0]
        self._driver = Driver(RULES, params.choice, params.accelerator)
        self._least_values = _LEAST_SHARE * _values(self._block.operators)
        self._adopted: list[Adopted] = []

    def has_a_form(self) -> bool:
        sites = [site for _, site in self._sites()]
        return any(rule.match(site) for rule in self._driver.rules for site in sites)

    def run(self) -> list[Adopted]:
        self._driver.run("forms", self._sites)
        return self._adopted

    def written(self) -> bytes:
        block, operators = self._block, in_order(self._block.operators)
        tensors = [*block.inputs, *(tensor for operator in operators for tensor in operator.outputs)]
        return self._file.part(Block(block.name, block.inputs, block.outputs, tensors, operators))

    def _sites(self) -> Iterator[tuple[str, Site]]:
        """The last come first, so that a chain is met at its end. A graph with branches or state is left alone."""
        block = self._block
        is_plain = len(self._file.blocks) == 1 and all(len(operator.outputs) == 1 for operator in block.operators)
        for operator in in_order(block.operators)[::-1] if is_plain else ():
            if block.writer(operator.output) is operator and not block.is_constant(operator.output):
                yield operator.output.name, Site(block, operator, self._adopt_best)

    def _adopt_best(self, rule: str, forms: Iterable[Form]) -> list[str]:
        saving, best = max(((self._tried(form), form) for form in forms), key=lambda pair: pair[0])
        if saving <= 0:
            return []
        self._adopted.append(Adopted(rule, next(iter(best.replaced)).name.partition(NEW_NAME)[0], saving))
        adopt(self._block, best)
        return [self._adopted[-1].tensor]

    def _tried(self, form: Form) -> int:
        block = self._block
        ports = {*block.inputs, *block.outputs}
        repeats_a_port = len({form.replaced.get(tensor, tensor) for tensor in ports}) < len(ports)
        if repeats_a_port or _values(displaced(block, form)) < self._least_values:
            return 0
        return self._saving(self._file, *without_and_with(block, form))


def _values(operators: Iterable[Operator]) -> int:
    """As the NPU counts them, which works on several channels at once even if there is only one."""
    made = (tensor for operator in operators for tensor in operator.outputs if tensor.data is None and tensor.size)
    return sum(tensor.size * max(1, _LANES // (1, *tensor.shape)[-1]) for tensor in made)


def _wins(build: Build, plain: Build) -> bool:
    if build.report.cycles >= plain.report.cycles:
        return False
    try:
        work, before = work_of(build.payload), work_of(plain.payload)
    except SimulatorError:
        return False
    return work.slots < before.slots or work.traffic < before.traffic


def _is_worth_its_ram(build: Build, plain: Build) -> bool:
    return bool(build.report.ram_bytes * build.report.cycles <= plain.report.ram_bytes * plain.report.cycles)


def is_no_larger(build: Build, plain: Build) -> bool:
    return build.report.ram_bytes <= plain.report.ram_bytes and len(build.payload) <= len(plain.payload)
