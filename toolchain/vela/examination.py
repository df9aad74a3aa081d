"""What can be proved about one compiled delegate: its hazards, and its values for made-up inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from toolchain import ethosu
from toolchain.ethosu.errors import OverLimit
from toolchain.rules import Driver
from toolchain.spec.params import RuleChoice
from toolchain.spec.stage_reports import AppliedRewrite
from toolchain.vela.block_dependency import LOWER_BLOCK_DEPENDENCY

if TYPE_CHECKING:  # A .tflite is examined without the TOSA reference model.
    from toolchain.tosa.probes import Probe


@dataclass(frozen=True)
class Build:
    """What Vela made of a graph."""

    payload: bytes
    fast_scratch_bytes: int | None = None
    report: Any = None
    """Whatever else the caller wants to have of the build that is chosen."""
    source: tuple[str, tuple[str, ...]] | None = None
    """The digest of the graph, and the further flags that it was compiled with."""


@dataclass(frozen=True)
class Examined:
    build: Build
    hazards: tuple[str, ...] = ()
    miscompile: str | None = None
    """The proof that the commands are wrong even when they run one after another."""
    obstacle: str | None = None
    """What kept the simulator from finishing its work. That proves nothing about the commands."""
    held_back: tuple[AppliedRewrite, ...] = ()
    """The operations that had a hazard until their BLOCKDEP was lowered."""
    knows_hazards: bool = False
    """The check for hazards came to the end of the commands."""

    @property
    def faults(self) -> tuple[str, ...]:
        """Each fault completes a sentence that begins with the delegate."""
        return (*(f"has a hazard: {hazard}" for hazard in self.hazards), *filter(None, [self.miscompile]))


def examine(build: Build, choice: RuleChoice, probes: Sequence["Probe"] = ()) -> Examined:
    found, driver, payload = Examined(build), Driver([LOWER_BLOCK_DEPENDENCY], choice), bytearray(build.payload)
    try:
        while (hazards := ethosu.find_hazards(bytes(payload))) and driver.run("commands", lambda: [("", payload)]):
            build = replace(build, payload=bytes(payload))
        descriptions = tuple(hazard.description for hazard in hazards)
        found = Examined(build, descriptions, held_back=tuple(dict.fromkeys(driver.applied)), knows_hazards=True)
        return replace(found, miscompile=_difference(build, probes) if probes else None)
    except (ethosu.UnsupportedCommand, OverLimit) as error:
        return replace(found, obstacle=str(error))
    except ethosu.SimulatorError as error:
        return replace(found, miscompile=f"is miscompiled: {error}")


def _difference(build: Build, probes: Sequence["Probe"]) -> str | None:
    simulator = ethosu.Simulator(build.payload, fast_scratch_bytes=build.fast_scratch_bytes)
    for probe in probes:
        outputs = simulator.run(probe.inputs).outputs
        if len(outputs) != len(probe.outputs):
            return f"is miscompiled: it has {len(outputs)} outputs, and its TOSA graph has {len(probe.outputs)}"
        for number, (actual, expected) in enumerate(zip(outputs, probe.outputs, strict=True)):
            if actual != expected:
                return f"is miscompiled: for a made-up input, its output {number} differs from its TOSA graph's"
    return None
