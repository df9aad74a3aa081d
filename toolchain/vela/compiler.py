"""Compiles TOSA graphs with Vela, each with the workarounds that it needs, and reads what they cost."""

import contextlib
import csv
import functools
import io
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ethosu.vela.errors import VelaError
from executorch.backends.arm.arm_vela import vela_compile
from msgspec.structs import replace

from toolchain.backends import compile_specs
from toolchain.engine.cache.digests import digest_bytes
from toolchain.spec.errors import UserError
from toolchain.spec.params import Compile
from toolchain.spec.stage_reports import AppliedOptimization, AppliedWorkaround, Compiled, DelegateCost, NpuSetup
from toolchain.vela.examination import Build
from toolchain.vela.layer_rows import steps_of
from toolchain.vela.memory import bus_ports, constants_are_in_sram
from toolchain.vela.optimizer import Adopted, is_no_larger, optimize
from toolchain.vela.options import hardware_options
from toolchain.vela.search import Compiler, Outcome, repair


class _Report(NamedTuple):
    """What Vela says of one build."""

    log: str
    summary: dict[str, str]
    layers: list[dict[str, str]]
    weight_bytes: int
    command_bytes: int
    scratch_bytes: int
    fast_scratch_bytes: int

    @property
    def cycles(self) -> int:
        return round(float(self.summary["cycles_total"]))

    @property
    def ram_bytes(self) -> int:
        return self.scratch_bytes + self.fast_scratch_bytes


class _Best(NamedTuple):
    outcome: Outcome
    adopted: Sequence[Adopted] = ()
    has_grown: bool = False


def compile_delegates(
    graphs: Sequence[bytes], params: Compile, *, may_grow: bool = True
) -> tuple[list[bytes], Compiled]:
    """Works in the current folder, since ExecuTorch splits Vela's arguments at spaces."""
    payloads, report = [], Compiled()
    options = hardware_options(params)
    for number, tosa in enumerate(graphs):
        best = _best(tosa, params, compiler_for(params, f"delegate-{number}"), may_grow)
        build = best.outcome.examined.build
        payloads.append(build.payload)
        clock = float(build.report.summary["core_clock"])
        report = replace(
            _with_delegate(report, number, best),
            npu=NpuSetup(options["--accelerator-config"], options["--memory-mode"], clock),
            constants_in_ram=constants_are_in_sram(options),
        )
    return payloads, replace(report, ports=bus_ports(options))


def _with_delegate(report: Compiled, number: int, best: _Best) -> Compiled:
    """Also prints what it adds, for the log."""
    (repaired, examined, was_probed), name = best.outcome, f"delegate-{number}"
    print(examined.build.report.log)
    for rule, place, saved in best.adopted:
        print(f"lowerit: the optimization {rule} saves {saved} cycles at {place} in {name}")
    places = [(site.workaround.name, site.tensor) for site in repaired.sites]
    places += [(applied.name, applied.node) for applied in examined.held_back]
    for workaround, place in places:
        print(f"lowerit: the workaround {workaround} applies to {place} in {name}")
    for fault in examined.faults:
        print(f"lowerit: {name} {fault}")
    if examined.obstacle:
        print(f"lowerit: the simulator cannot examine {name}: {examined.obstacle}")
    is_unchecked = examined.obstacle and not examined.knows_hazards
    doubts = [f"delegate {number} could not be checked for hazards: {examined.obstacle}"] if is_unchecked else []
    optimizations = (AppliedOptimization(rule, number, place, saved) for rule, place, saved in best.adopted)
    return replace(
        report,
        costs=(*report.costs, _cost(examined.build.report, repaired.tosa)),
        workarounds=(*report.workarounds, *(AppliedWorkaround(rule, number, place) for rule, place in places)),
        faults=(*report.faults, *(f"delegate {number} {fault}" for fault in examined.faults)),
        unexamined=report.unexamined if was_probed else (*report.unexamined, number),
        doubts=(*report.doubts, *doubts),
        optimizations=(*report.optimizations, *optimizations),
        has_grown=report.has_grown or best.has_grown,
    )


def _best(tosa: bytes, params: Compile, compiler: Compiler, may_grow: bool) -> _Best:
    """The optimized graph, if it is right and still wins with the workarounds that it needs. Or else the plain one."""
    accelerator = params.accelerator or ""
    if found := optimize(tosa, params, compiler, may_grow=may_grow and "Size" not in " ".join(params.flags)):

        def compile_with_its_flags(graph: bytes, flags: Sequence[str]) -> Build:
            flags = (*found.vela_flags, *flags)
            return found.build if found.build.source == _source(graph, flags) else compiler(graph, flags)

        with contextlib.suppress(UserError):
            outcome = repair(found.tosa, accelerator, compile_with_its_flags, params.choice, tosa)
            gain = found.plain.report.cycles - (build := outcome.examined.build).report.cycles
            if gain > 0 and not outcome.examined.faults and not outcome.examined.obstacle:
                total = sum(one.cycles_saved for one in found.adopted)
                adopted = [Adopted(rule, place, saved * gain // total) for rule, place, saved in found.adopted]
                return _Best(outcome, adopted, not is_no_larger(build, found.plain))
    return _Best(repair(tosa, accelerator, compiler, params.choice))


def _source(tosa: bytes, flags: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    return digest_bytes(tosa), tuple(flags)


def compiler_for(params: Compile, name: str) -> Compiler:
    return functools.partial(_compile, params, Path(name))


def _compile(params: Compile, folder: Path, tosa: bytes, more_flags: Sequence[str]) -> Build:
    shutil.rmtree(folder, ignore_errors=True)  # What an earlier trial left must not pass for this one's.
    folder.mkdir()
    # The last flag is for the table of layers.
    flags = [*compile_specs.for_compiler(params).compiler_flags, *more_flags, "--verbose-performance"]
    said, result = io.StringIO(), None
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            result = vela_compile(tosa, flags, intermediate_path=str(folder), max_scratch_size=params.max_scratch_size)
    except VelaError as error:
        raise UserError(f"Vela refused {folder}.tosa: {error.data.removeprefix('Error: ')}") from error
    except (SystemExit, FileNotFoundError) as error:  # Vela prints its complaint, and exits or writes nothing.
        complaints = re.findall(r"(?i)error:? (.*)", said.getvalue())
        raise UserError(f"Vela refused {folder}.tosa: {complaints[-1] if complaints else 'see the log'}") from error
    finally:
        if result is None:
            print(said.getvalue())
    output = folder / "output"
    (summary,) = _rows(output, "*_summary_*.csv")
    with np.load(output / "out_vela.npz") as blocks:
        sizes = [blocks[name].nbytes for name in ("weight_data", "cmd_data")]
        sizes += [int(blocks[name][0]) for name in ("scratch_shape", "scratch_fast_shape")]
    report = _Report(said.getvalue(), summary, _rows(output, "*_per-layer.csv"), *sizes)
    return Build(result.processed_bytes, report.fast_scratch_bytes, report, _source(tosa, more_flags))


def _cost(report: _Report, tosa: bytes) -> DelegateCost:
    cycles, seconds = report.cycles, float(report.summary["inference_time"])
    steps = steps_of(report.layers, tosa)
    sizes = report.scratch_bytes, report.fast_scratch_bytes
    return DelegateCost(cycles, seconds, report.weight_bytes, report.command_bytes, steps, *sizes)


def _rows(output: Path, pattern: str) -> list[dict[str, str]]:
    return [row for path in output.glob(pattern) for row in csv.DictReader(path.read_text().splitlines())]
