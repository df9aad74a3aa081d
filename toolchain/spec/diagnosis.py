"""What the stages of a diagnosis take and give, as it looks for the first layer whose values are wrong."""

from msgspec import Struct

from toolchain.spec.expect import Blame, Expect
from toolchain.spec.params import Compile
from toolchain.spec.stage_reports import Grid, Layer

TRACEABLE: tuple[Blame, ...] = ("quantization", "lowering", "compiler")


class Diagnose(Struct, frozen=True):
    """The parameters of the diagnose stage."""

    expect: Expect
    compile: Compile | None = None
    """It is set for an Ethos-U, whose code our simulator can execute in parts."""


class Cut(Struct, frozen=True):
    """The parameters of the cut stage."""

    layer: str
    sample: int


class Compare(Struct, frozen=True):
    """The parameters of the compare stage."""

    compiled: bool
    """Compare the compiled program with the TOSA reference model, and not that with the model."""
    grid: Grid | None
    narrowest_float: str | None
    worst_db: float | None


class CutComparison(Struct, frozen=True):
    is_bad: bool
    figures: str


class BadLayer(Struct, frozen=True):
    node: str
    operator: str
    module: str
    figures: str
    remedy: str
    source: str | None = None
    """It is filled in when the result is reported, so that moving a line reruns nothing."""


class CutPoint(Struct, frozen=True):
    """A layer after which the model can be cut off."""

    layer: Layer
    grid: Grid | None
    reads: tuple[str, ...]
    """The nearest cut points that its inputs come from."""
    is_output: bool


class SearchSpace(Struct, frozen=True):
    """What bisection needs to know of a failed `lowering` or `compiler` check."""

    compiled: bool
    sample: int
    worst_db: float | None
    """The failed comparison's figure on that sample; None if it has no finite one."""
    narrowest_float: str | None
    points: tuple[CutPoint, ...]
    """They are in the order of the graph."""


class Suspect(Struct, frozen=True):
    """The layer that is lowered or compiled wrongly."""

    layer: Layer
    figures: str


class LayerErrors(Struct, frozen=True):
    """The report of the diagnose stage."""

    snr_db: dict[str, float]
    first_bad_layer: BadLayer | None = None
    search: SearchSpace | None = None
    suspect: Suspect | None = None
    """With one, there is no need to search."""


class Diagnosis(Struct, frozen=True, kw_only=True):
    """diagnosis.json."""

    format: int = 1
    first_bad_layer: BadLayer | None = None
    snr_db: dict[str, float] = {}
    """For each node, the quantized model against the float one up to there."""
    is_unfinished: bool = False
    """The search for the first bad layer stopped at the limit that `doit test` has."""
