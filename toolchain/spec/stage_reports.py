"""What each stage reports beside its artifact, for `check` to judge. None of it holds a path or a source line."""

from typing import Literal

from msgspec import Struct

from toolchain.spec.errors import NotRunReason


class StageReport(Struct, frozen=True, omit_defaults=True):
    pass


class Layer(StageReport, frozen=True):
    """An input or an operator of the exported graph."""

    node: str
    operator: str
    module: str = ""
    inputs: tuple[str, ...] = ()


class NonFiniteWeight(StageReport, frozen=True):
    name: str
    size: int
    nans: int
    infinities: int

    def __str__(self) -> str:
        kinds = (f"{count} {kind}" for count, kind in ((self.nans, "NaN"), (self.infinities, "infinite")) if count)
        return f"{self.name} ({' and '.join(kinds)} of {self.size})"


class Scores(StageReport, frozen=True):
    """How the first output names a class. With neither an axis nor a threshold, its values are the classes."""

    classes: int = 0
    axis: int | None = None
    """The axis that has a score for each class."""
    threshold: float | None = None
    """Each value is the single score of a choice between two classes, and names class 1 if it is above this."""


class Exported(StageReport, frozen=True):
    operators: tuple[str, ...]
    code: str
    has_float_input: bool
    narrowest_float: str | None
    calibrated_on_example: bool
    layers: tuple[Layer, ...]
    output_layers: tuple[str, ...]
    non_finite_weights: tuple[NonFiniteWeight, ...] = ()
    warnings: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    """There are none unless some output has a key or is a field."""
    state_buffers: tuple[str, ...] = ()
    feedback: tuple[tuple[int, int], ...] = ()
    stream_lengths: tuple[int, ...] = ()
    """For a model with state, the number of calls in each held-out stream."""
    index_outputs: tuple[int, ...] = ()
    scores: Scores = Scores()
    has_own_held_out: bool = False
    """The case gave held-out data. Otherwise any that there is was taken from its calibration data or its example."""
    unseen_samples: int = 0
    has_expected_outputs: bool = False
    """The user gave the outputs that stand for the float model's."""


class AppliedRewrite(StageReport, frozen=True):
    name: str
    node: str


class Declined(StageReport, frozen=True):
    """A node that has the form of a rule, and why the rule cannot help it."""

    rule: str
    node: str
    reason: str


class Rewritten(StageReport, frozen=True):
    applied: tuple[AppliedRewrite, ...]
    declined: tuple[Declined, ...] = ()


class Grid(StageReport, frozen=True):
    """The values that a quantized tensor can take."""

    scale: float
    zero_point: int
    low: int
    high: int

    @property
    def is_8_bit(self) -> bool:
        return self.high - self.low < 256

    @property
    def real_range(self) -> tuple[float, float]:
        return (self.low - self.zero_point) * self.scale, (self.high - self.zero_point) * self.scale


class Quantized(StageReport, frozen=True):
    quantize_nodes: int
    output_grids: tuple[Grid | None, ...]
    converted_code: str
    code: str
    rewrites: tuple[AppliedRewrite, ...] = ()
    declined: tuple[Declined, ...] = ()
    warnings: tuple[str, ...] = ()
    left_in_float: tuple[str, ...] = ()
    """The nodes of the exported graph that a rule keeps out of quantization."""
    state_overflows: tuple[str, ...] = ()
    """For each state that leaves its calibrated range on the held-out data, a sentence that says when."""
    growing_states: tuple[str, ...] = ()
    """For each state that would leave its range if the longest stream went on, a sentence that says so."""
    unrounded_fault: str | None = None
    """How the quantized graph differs from the float one even with its rounding taken out."""


class Ports(StageReport, frozen=True):
    """The inputs and outputs, by position, that a program takes and gives as integers."""

    inputs: dict[int, Grid] = {}
    outputs: dict[int, Grid] = {}


class Fallback(StageReport, frozen=True):
    """An operator that stays on the CPU."""

    operator: str
    node: str | None = None
    """The node of the exported graph that it came from."""
    reason: str | None = None
    source: str | None = None
    """File and line. Joined in when reporting, as are the next two, so that it is never stale."""
    module: str | None = None
    fix: str | None = None


class CpuWork(StageReport, frozen=True):
    """What one call leaves to the CPU, quantizing and dequantizing included."""

    elements: int = 0
    """How many values its operators write."""
    multiply_adds: int = 0


class Lowered(StageReport, frozen=True):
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
    missing_kernels: tuple[str, ...] = ()
    """The CPU kernels that it calls and that ExecuTorch does not build for a board, such as `aten::sort.values`."""
    state_without_start: tuple[str, ...] = ()
    """The buffers whose start value the program does not hold."""
    cpu_work: CpuWork = CpuWork()
    rewrites: tuple[AppliedRewrite, ...] = ()
    own_bytes: int | None = None
    """For a program that needs no runtime, the RAM that its bundle takes in the place of the planned buffers."""


class NpuStep(StageReport, frozen=True):
    tensor: str
    cycles: int
    memory_bytes: int
    kind: Literal["arithmetic", "layout", "copy"] = "arithmetic"
    multiply_adds: int = 0


class DelegateCost(StageReport, frozen=True):
    cycles: int
    seconds: float
    weight_bytes: int
    command_bytes: int
    steps: tuple[NpuStep, ...]
    scratch_bytes: int
    fast_scratch_bytes: int


class AppliedWorkaround(StageReport, frozen=True):
    name: str
    delegate: int
    tensor: str


class AppliedOptimization(StageReport, frozen=True):
    name: str
    delegate: int
    tensor: str
    cycles_saved: int
    """Its share of what all the delegate's optimizations saved together."""


class NpuSetup(StageReport, frozen=True):
    """What Vela's estimate assumes."""

    accelerator: str
    memory_mode: str
    clock_hz: float


class Compiled(StageReport, frozen=True):
    costs: tuple[DelegateCost, ...] = ()
    constants_in_ram: bool = False
    """The memory mode has the NPU read its weights and commands from SRAM."""
    workarounds: tuple[AppliedWorkaround, ...] = ()
    npu: NpuSetup | None = None
    faults: tuple[str, ...] = ()
    """What is proved to be wrong with the compiled code, such as a hazard or other values than its TOSA gives."""
    unexamined: tuple[int, ...] = ()
    """The delegates whose values were not probed while they were compiled, so that only a test can vouch for them."""
    doubts: tuple[str, ...] = ()
    """Why the code may have a hazard, which no run on the FVP would show."""
    optimizations: tuple[AppliedOptimization, ...] = ()
    ports: tuple[int, int, int] = (1, 0, 0)
    """The bus ports of the constants, the scratch and the fast scratch."""
    has_grown: bool = False
    """The optimizations cost RAM or flash."""

    # Delegates run one after another, so they share one scratch area and one fast scratch area.
    @property
    def scratch_bytes(self) -> int:
        return max((cost.scratch_bytes for cost in self.costs), default=0)

    @property
    def fast_scratch_bytes(self) -> int:
        return max((cost.fast_scratch_bytes for cost in self.costs), default=0)


class NotRun(StageReport, frozen=True):
    reason: NotRunReason
    message: str


class CpuStep(StageReport, frozen=True):
    operator: str
    """A kernel, or `delegate N` for the copies and the driver's work around the NPU."""
    instructions: int


class CpuUse(StageReport, frozen=True):
    """What the real runtime took on an emulated Cortex-M55. Instructions are not cycles."""

    instructions: int
    """For one call on the example."""
    steps: tuple[CpuStep, ...]
    method_pool_bytes: int
    temp_pool_bytes: int


class Executed(StageReport, frozen=True):
    ran_on: str | None = None
    not_run: NotRun | None = None
    reference_fault: str | None = None
    """The TOSA reference model refused the graph."""
    compiled_fault: str | None = None
    """The compiled program misbehaved, or one of its delegates differed from the reference."""
    measured_cycles: int | None = None
    cpu_use: CpuUse | None = None
    differing_sample: int | None = None
    """The first for which a delegate differed."""
    differs_only_by_rounding: bool = False
    """The lowered program's outputs are far from the quantized model's, but each layer is near on the same inputs."""
