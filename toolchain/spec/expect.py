"""What a case expects of its build. Every field is optional; the defaults are in docs/checks.md."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from toolchain.spec.sizes import parse_size

Blame = Literal["non-finite", "rewrite", "quantization", "lowering", "compiler", "state", "placement", "budget"]
StageName = Literal["export", "rewrite", "quantize", "lower", "compile", "pack", "execute", "score", "check"]

Tolerance = Annotated[float, Meta(ge=0)]
Reason = Annotated[str, Meta(min_length=1)]


class ExpectedFailure(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A known fault: either the check `blame` fails, or the stage `stage` crashes."""

    reason: Reason
    blame: Blame | None = None
    stage: StageName | None = None
    raises: Any = None
    """With `stage`: the class of the exception, or that class's name."""
    match: Reason | None = None
    """Text that the message must hold."""

    def __post_init__(self) -> None:
        if (self.blame is None) == (self.stage is None):
            raise ValueError("an ExpectedFailure needs either blame= or stage=, so that no other fault can hide in it")
        if isinstance(self.raises, type) and issubclass(self.raises, BaseException):
            structs.force_setattr(self, "raises", self.raises.__name__)
        if self.raises is not None and not (isinstance(self.raises, str) and self.stage):
            raise ValueError("an ExpectedFailure's raises= is an exception's class or its name, and goes with stage=")


class Expect(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Expectations of a case, or of a case on some targets."""

    aten_ops: tuple[str, ...] | None = None
    edge_ops: tuple[str, ...] | None = None
    quantize_nodes: bool | None = None
    delegates: Annotated[int, Meta(ge=0)] | None = None
    cpu_ops: tuple[str, ...] | None = None
    kernels: tuple[str, ...] | None = None

    atol: Tolerance | None = None
    rtol: Tolerance | None = None
    steps: Tolerance | None = None
    against: Literal["quantized", "float"] | None = None

    min_snr_db: float | None = None
    max_relative_error: Tolerance | None = None
    min_cosine: Annotated[float, Meta(ge=-1, le=1)] | None = None

    max_ram: int | str | None = None
    max_flash: int | str | None = None
    max_cycles: Annotated[int, Meta(ge=0)] | None = None
    max_cpu_instructions: Annotated[int, Meta(ge=0)] | None = None
    max_method_pool: int | str | None = None
    max_temp_pool: int | str | None = None
    max_top1_drop: Tolerance | None = None
    min_top1: Annotated[float, Meta(ge=0, le=100)] | None = None
    min_top1_agreement: Annotated[float, Meta(ge=0, le=100)] | None = None
    max_metric_drop: Tolerance | None = None

    waive: dict[Blame, Reason] | None = None
    fails: ExpectedFailure | None = None
    skip: Reason | None = None

    def __post_init__(self) -> None:
        for size in (self.max_ram, self.max_flash, self.max_method_pool, self.max_temp_pool):
            if size is not None:
                parse_size(size)

    @property
    def needed_db(self) -> float:
        """The ratio of signal to noise at which each limit on accuracy holds."""
        if "quantization" in (self.waive or {}):
            return -math.inf
        of_cosine = None if self.min_cosine is None else math.sqrt(1 - max(0, self.min_cosine) ** 2)
        errors = (error for error in (self.max_relative_error, of_cosine) if error is not None)
        return max([self.least_snr_db, *(-20 * math.log10(max(error, 1e-6)) for error in errors)])

    @property
    def least_snr_db(self) -> float:
        return 20.0 if self.min_snr_db is None else self.min_snr_db

    def updated(self, other: "Expect") -> "Expect":
        changes = {name: value for name, value in structs.asdict(other).items() if value is not None}
        if self.waive and other.waive:
            changes["waive"] = self.waive | other.waive
        return structs.replace(self, **changes)
