"""Verdicts, and the JSON that people script against. Fields are only ever added."""

import operator
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from toolchain.spec.arm_test import Assertions
from toolchain.spec.bundle import LinkedFirmware
from toolchain.spec.diagnosis import BadLayer
from toolchain.spec.errors import BadPass
from toolchain.spec.expect import Blame, Expect
from toolchain.spec.params import Limits
from toolchain.spec.stage_reports import AppliedRewrite, CpuStep, CpuWork, Fallback, NotRunReason, NpuSetup, Ports
from toolchain.spec.tuning import Tuning

Verdict = Literal["pass", "fail", "error", "expected-failure", "skipped", "not-run"]
VERDICT_FILE = "verdict.json"
NOT_MEASURED = "was not measured"
DATA_TO_ADD = """ Give it inputs like those that it will meet:
  in a Case:                  calibration="data/calibration", held_out="data/held_out"
  beside ModelUnderTest:      CalibrationInputs = "data/calibration"
                              HeldOutInputs = "data/held_out"
  Calibration data alone will do, since a fifth of it is then held back.
  To ship it unmeasured, say waive={"quantization": "why"} in its Case."""


class Check(Struct, frozen=True, omit_defaults=True):
    """The parameters of the check stage."""

    expect: Expect
    limits: Limits = Limits()
    assertions: Assertions | None = None
    """What one of ExecuTorch's tests asserts. It replaces our default checks."""
    board_kernels: tuple[str, ...] | None = None
    """For a program that goes to a board: the CPU kernels that its firmware has besides ExecuTorch's."""
    is_file: bool = False
    """The model is a .tflite or a .pte."""


class Comparison(Struct, frozen=True):
    """How far one output lies from its reference. A figure that is infinite or undefined is None."""

    check: Blame | Literal["overall"]
    """`overall` is what was executed against the float model."""
    output: int
    data: Literal["example", "held-out"]
    snr_db: float | None
    cosine: float | None
    relative_error: float | None
    max_error: float | None
    max_steps: float | None
    name: str | None = None
    """The output's key or field, if it has one."""
    failed: bool = False
    worst_samples: tuple[tuple[int, float], ...] = ()
    """For `overall` on held-out data: the numbers of the samples with the largest errors, and their own dB."""
    worst_parts: tuple[tuple[str, float], ...] = ()
    """For `overall`: the indices along an axis that have the lowest dB."""


def place(module: str | None, source: str | None = None) -> str:
    """Words to follow the name of a layer, with a leading space."""
    return (f" in module {module}" if module else "") + (f" at {source}" if source else "")


class LayerCost(Struct, frozen=True):
    node: str | None
    operator: str
    module: str
    cycles: int
    memory_bytes: int
    multiply_adds: int = 0
    """Over `cycles` times the NPU's MAC count, it is the share of the peak rate that the layer reaches."""

    @property
    def title(self) -> str:
        return (self.node or self.operator) + place(self.module)


TOTALS = {
    "ram": "ram_bytes",
    "flash": "flash_bytes",
    "cycles": "cycles",
    "cpu_instructions": "cpu_instructions",
    "method_pool": "method_pool_bytes",
    "temp_pool": "temp_pool_bytes",
}
"""For each of `Limits`, the field of `Cost` that it bounds. Results and baselines repeat them under the same names."""


def totals_of(holder: object) -> dict[str, Any]:
    return {field: getattr(holder, field) for field in TOTALS.values()}


class Cost(Struct, frozen=True):
    """What a program costs. Whoever compares programs does it through this. A total that was not measured is None."""

    seconds: float | None = None
    """The NPU's alone."""
    ram: dict[str, int] = {}
    flash: dict[str, int] = {}
    layers: list[LayerCost] = []
    cpu: CpuWork = CpuWork()
    npu: NpuSetup | None = None
    cycles: int | None = None
    ram_bytes: int | None = None
    flash_bytes: int | None = None
    cpu_instructions: int | None = None
    method_pool_bytes: int | None = None
    temp_pool_bytes: int | None = None

    @classmethod
    def worst_of(cls, costs: "list[Cost]") -> "Cost":
        figures = {field: [getattr(cost, field) for cost in costs] for field in ("seconds", *TOTALS.values())}
        return replace(cls(), **{field: max(filter(None, values), default=None) for field, values in figures.items()})

    @property
    def rank(self) -> tuple[int, int]:
        """A key that sorts the fastest first, and among equals the one with the least RAM."""
        return self.cycles or 0, self.ram_bytes or 0

    def beats(self, other: "Cost") -> bool:
        """Whether it has less of cycles or of RAM than the other, without more of either."""
        return self.rank != other.rank and all(map(operator.le, self.rank, other.rank))

    def over(self, limits: Limits) -> dict[str, tuple[int, int]]:
        """The total and the limit of each budget that it exceeds, by the limit's name."""
        pairs = {name: (getattr(self, field) or 0, getattr(limits, name)) for name, field in TOTALS.items()}
        return {name: (total, limit) for name, (total, limit) in pairs.items() if limit is not None and total > limit}

    def changes_from(self, earlier: "Cost") -> dict[str, tuple[int, int]]:
        """The earlier and the present value of each total that both have and that differs, by its limit's name."""
        pairs = {name: (getattr(earlier, field), getattr(self, field)) for name, field in TOTALS.items()}
        return {name: (was, now) for name, (was, now) in pairs.items() if None not in (was, now) and was != now}


class StreamErrors(Struct, frozen=True):
    """One held-out stream of a model with state: what was executed against float, on the worst output."""

    calls: int
    window: int
    snr_db: list[float]
    """One figure for each `window` calls, against the mean signal of the held-out data."""
    fails_from_call: int | None
    least_db: float | None = None


class Saving(Struct, frozen=True):
    """An optimization, with the nearest node of the exported graph."""

    name: str
    node: str
    cycles_saved: int


class Result(Struct, kw_only=True):
    """One case on one target."""

    format: int = 1
    model: str = ""
    case: str | None = None
    target: str | None = None
    test: str | None = None
    dir: str = ""
    verdict: Verdict
    blame: Blame | None = None
    message: str = ""
    reason: NotRunReason | None = None
    stage: str | None = None
    log: str | None = None
    ran_on: str | None = None
    delegates: int | None = None
    cpu_ops: list[str] = []
    fallbacks: list[Fallback] = []
    cycles: int | None = None
    measured_cycles: int | None = None
    ram_bytes: int | None = None
    flash_bytes: int | None = None
    rewrites: list[AppliedRewrite] = []
    waived: dict[Blame, str] = {}
    comparisons: list[Comparison] = []
    top1: dict[str, float] = {}
    warnings: list[str] = []
    cost: Cost | None = None
    budget: Limits = Limits()
    ports: Ports | None = None
    first_bad_layer: BadLayer | None = None
    bundle: str | None = None
    non_finite: int = 0
    """How many values of the weights and outputs are NaN or infinite."""
    cause: str | None = None
    """For a stage that crashed: its error, without the file, stage and target that `message` adds."""
    workarounds: list[AppliedRewrite] = []
    """What was changed so that Vela compiles it rightly, each with the nearest node of the exported graph."""
    tuning: Tuning | None = None
    top1_agreement: float | None = None
    """The percentage of held-out predictions in which what was executed has the float model's top class."""
    metric: dict[str, float] = {}
    """The case's own measure of the `float`, `quantized` and `executed` model, and the `max_drop` that it allows."""
    streams: list[StreamErrors] = []
    cpu_instructions: int | None = None
    """For one call, as QEMU counted them. They are not cycles."""
    cpu_steps: list[CpuStep] = []
    method_pool_bytes: int | None = None
    temp_pool_bytes: int | None = None
    firmware: LinkedFirmware | None = None
    problem: str | None = None
    """For a failure: `message` without the layer and the remedies, which have fields of their own."""
    remedies: list[str] = []
    unseen_samples: int = 0
    """How many of the judged samples calibration did not use. It is 0 if most of them were used."""
    unmeasured: str | None = None
    """Why the accuracy of a quantized program is not known. Such a program is not bundled."""
    other_failures: dict[Blame, str] = {}
    """What the checks found besides the one that takes the blame, less those that are waived."""
    optimizations: list[Saving] = []
    first_bad_pass: BadPass | None = None
    methods: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.cost and self.cost.ram_bytes is None:  # A stored shard may have its totals only beside its cost.
            self.cost = replace(self.cost, **totals_of(self))

    @property
    def name(self) -> str:
        return ":".join(filter(None, (self.model, self.case, self.target)))

    @property
    def ending(self) -> str:
        """The verdict with its cause, or for a pass with what it leaves out."""
        left_out = [*(f"{check} waived" for check in self.waived), *(["accuracy not measured"] * bool(self.unmeasured))]
        detail = ", ".join(left_out) if self.verdict == "pass" else self.blame or self.stage
        return f"{self.verdict} ({detail})" if detail else self.verdict

    @property
    def remarks(self) -> list[tuple[str, str]]:
        """What the verdict leaves out or looks doubtful, each with a label."""
        remarks = [("waived", f"{check}: {reason}") for check, reason in self.waived.items()]
        if self.unmeasured and self.verdict == "pass":
            remarks.append(("note", f"the lowering was checked, but accuracy {NOT_MEASURED}: {self.unmeasured}"))
        return remarks + [("note", warning) for warning in self.warnings]

    @property
    def may_be_shipped(self) -> bool:
        return self.verdict == "pass" and self.unmeasured is None

    def fails_the_run(self, *, strict: bool) -> bool:
        if self.verdict == "not-run":
            return strict or (self.reason != "missing-tool" and self.test is None)
        return self.verdict in ("fail", "error")

    @property
    def snr_db(self) -> float | None:
        """What was executed against float, on the worst output; None if they are equal, or nothing was executed."""
        overall = (comparison.snr_db for comparison in self.comparisons if comparison.check == "overall")
        return min((figure for figure in overall if figure is not None), default=None)


def nothing_ran(results: list[Result]) -> bool:
    """Whether something was asked for and could not run, while nothing else did. A skip alone is the user's wish."""
    verdicts = {result.verdict for result in results}
    return "not-run" in verdicts and verdicts <= {"not-run", "skipped"}


class Ending(Struct):
    """The little of a stored result that says how it ended."""

    verdict: str
    blame: str | None = None
    unmeasured: str | None = None


class Owner(Struct, frozen=True):
    """What reports file a task under."""

    stage: str
    model: str
    case: str | None = None
    target: str | None = None


class ActionReport(Owner, frozen=True, kw_only=True):
    outcome: Literal["ran", "cached", "fetched", "failed"]
    seconds: float
    worker: str | None = None
    task: str | None = None
    """Its name in `doit explain` and in the trace, which tells apart the many actions of one diagnosis."""
