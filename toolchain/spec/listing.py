"""The output of `list`: all that planning knows of a model file."""

from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from toolchain.spec.arm_test import ArmTest
from toolchain.spec.expect import Expect
from toolchain.spec.names import matches, shortened
from toolchain.spec.program_files import Kind
from toolchain.spec.quantization import Choices
from toolchain.spec.target import Target

CASES_FILE = "cases.json"


class ListedCase(Struct, frozen=True, omit_defaults=True):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_+-][A-Za-z0-9_.+-]*\Z")]
    """The name becomes a folder, and a listing may come from a shared cache."""
    line: int | None = None
    targets: tuple[str, ...] | None = None
    expect: Expect = Expect()
    on: dict[str, Expect] = {}
    choices: Choices = Choices()
    test: ArmTest | None = None
    has_metric: bool = False
    without_rules: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    has_samples: bool = False
    """The case has calibration or held-out data, which must not go to a shared cache."""
    channels_last: bool = False
    kind: Kind = "graph"
    npu: str | None = None
    """For a program that is compiled already, the only NPU that runs it."""

    def runs_on(self, target: Target) -> bool:
        if self.test:  # It brings a configuration of its own, so it says nothing about a target that extends its own.
            return self.targets == (target.name,)
        config = target.config
        if self.kind != "graph" and (config.backend != "ethos-u" or self.npu not in (None, config.ethos_u.accelerator)):
            return False
        if self.kind != "graph" and self.targets is None:  # Its precision is its own, so the others would repeat these.
            return config.quantization.precision == "int8"
        return self.targets is None or any(
            matches(pattern, name) for pattern in self.targets for name in target.lineage
        )

    def expectations_on(self, target: Target) -> Expect:
        """What is said of a target overrides what is said of those that it extends."""
        expect = self.expect
        for name in target.lineage:
            for patterns, override in self.on.items():
                if any(matches(pattern, name) for pattern in patterns.split()):
                    expect = expect.updated(override)
        return expect

    def target_patterns(self) -> list[str]:
        return [*(self.targets or ()), *" ".join(self.on).split()]


class Listing(Struct, frozen=True, kw_only=True):
    format: int = 1
    slow: bool = False
    cases: tuple[ListedCase, ...]

    def with_lines(self, convert: Callable[[int], int]) -> "Listing":
        """The cached listing has the ranks of lines (see source_code.py), and the one that is shown their numbers."""
        cases = (replace(case, line=convert(case.line)) if case.line else case for case in self.cases)
        return replace(self, cases=tuple(cases))


def cases_by_folder(listing: bytes | None) -> dict[str, ListedCase]:
    try:
        cases = msgspec.json.decode(listing or b"", type=Listing).cases
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}
    return {shortened(case.name): replace(case, line=None) for case in cases}
