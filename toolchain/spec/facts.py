"""What each stage reports beside its artifact, for `check` to judge. None of it holds a path or a source line."""

from typing import Literal

from msgspec import Struct

RanOn = Literal["tosa-reference", "ethos-u-simulator", "fvp", "vulkan", "cpu"]
NotRunReason = Literal["missing-tool", "unsupported"]


class Facts(Struct, frozen=True, omit_defaults=True):
    pass


class Layer(Facts, frozen=True):
    """An input or an operator of the exported graph."""

    node: str
    operator: str
    module: str = ""
    inputs: tuple[str, ...] = ()


class Exported(Facts, frozen=True):
    operators: tuple[str, ...]
    code: str
    has_float_input: bool
    narrowest_float: str | None
    calibrated_on_example: bool
    layers: tuple[Layer, ...]
    output_layers: tuple[str, ...]


class AppliedRewrite(Facts, frozen=True):
    name: str
    node: str


class Rewritten(Facts, frozen=True):
    applied: tuple[AppliedRewrite, ...]


class Grid(Facts, frozen=True):
    """The values that a quantized tensor can take."""

    scale: float
    zero_point: int
    low: int
    high: int

    @property
    def real_range(self) -> tuple[float, float]:
        return (self.low - self.zero_point) * self.scale, (self.high - self.zero_point) * self.scale


class Quantized(Facts, frozen=True):
    quantize_nodes: int
    output_grids: tuple[Grid | None, ...]
    converted_code: str
    code: str
    rewrites: tuple[AppliedRewrite, ...] = ()
    warnings: tuple[str, ...] = ()


class Ports(Facts, frozen=True):
    """The inputs and outputs, by position, that a program takes and gives as integers."""

    inputs: dict[int, Grid] = {}
    outputs: dict[int, Grid] = {}


class Fallback(Facts, frozen=True):
    """An operator that stays on the CPU."""

    operator: str
    node: str | None = None
    """The node of the exported graph that it came from."""
    reason: str | None = None
    source: str | None = None
    """File and line. Joined in when reporting, as are the next two, so that it is never stale."""
    module: str | None = None
    fix: str | None = None


class Lowered(Facts, frozen=True):
    delegates: int
    delegate_calls: tuple[int, ...]
    """For each call in the program, the number of the .tosa file that it runs."""
    edge_operators: tuple[str, ...]
    tosa_operators: dict[str, dict[str, int]]
    """How many there are of each, by the type of their output."""
    fallbacks: tuple[Fallback, ...]
    origins: tuple[dict[str, str], ...]
    """For each delegate, the node of the exported graph behind each of its TOSA tensors."""
    planned_bytes: int
    edge_code: str
    code: str


class NpuStep(Facts, frozen=True):
    tensor: str
    cycles: int
    memory_bytes: int


class DelegateCost(Facts, frozen=True):
    cycles: int
    seconds: float
    weight_bytes: int
    command_bytes: int
    steps: tuple[NpuStep, ...]
    scratch_bytes: int
    fast_scratch_bytes: int


class Compiled(Facts, frozen=True):
    costs: tuple[DelegateCost, ...] = ()

    # Delegates run one after another, so they share one scratch area and one fast scratch area.
    @property
    def scratch_bytes(self) -> int:
        return max((cost.scratch_bytes for cost in self.costs), default=0)

    @property
    def fast_scratch_bytes(self) -> int:
        return max((cost.fast_scratch_bytes for cost in self.costs), default=0)


class NotRun(Facts, frozen=True):
    reason: NotRunReason
    message: str


class Executed(Facts, frozen=True):
    ran_on: RanOn | None = None
    not_run: NotRun | None = None
    reference_fault: str | None = None
    """The TOSA reference model refused the graph."""
    compiled_fault: str | None = None
    """The compiled program misbehaved, or one of its delegates differed from the reference."""
    measured_cycles: int | None = None
