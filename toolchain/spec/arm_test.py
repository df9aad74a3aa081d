"""What one of ExecuTorch's Arm tests asks of its pipeline, as data for our own stages."""

from typing import Literal

from msgspec import Struct

from toolchain.spec.params import Build

Graph = Literal["converted", "exported", "edge", "lowered"]


class ArmTestPart(Struct, frozen=True, omit_defaults=True):
    pass


class Occurrences(ArmTestPart, frozen=True):
    """How often a text stands in a graph's generated code; None for at least once."""

    graph: Graph
    text: str
    count: int | None


class TosaCount(ArmTestPart, frozen=True):
    operator: str
    dtype: str | None
    count: int


class Closeness(ArmTestPart, frozen=True):
    """The executed program against the quantized model, or the float one if there is none."""

    sample: int
    atol: float
    rtol: float
    steps: float


class Likeness(ArmTestPart, frozen=True):
    """The quantized model against the float one."""

    max_relative_error: float | None
    min_cosine: float | None
    clean_reference: bool


class Xfail(ArmTestPart, frozen=True):
    reason: str
    strict: bool
    raises: tuple[str, ...] = ()

    def allows(self, raised: tuple[str, ...]) -> bool:
        return not self.raises or not set(self.raises).isdisjoint(raised)


class Assertions(ArmTestPart, frozen=True):
    occurrences: tuple[Occurrences, ...] = ()
    tosa_counts: tuple[TosaCount, ...] = ()
    closeness: tuple[Closeness, ...] = ()
    likeness: tuple[Likeness, ...] = ()
    needs_delegate: bool = False
    xfail: Xfail | None = None


class RunTest(Struct, frozen=True):
    """The parameters of the pytest stage."""

    path: str
    digest: str
    test: str
    seed: int


class ArmTest(ArmTestPart, frozen=True):
    id: str
    """The name that pytest gives the test within its file."""
    build: Build | None = None
    """None for a test that raises before it runs its pipeline, or that cannot be expressed."""
    assertions: Assertions = Assertions()
    unsupported: str | None = None
