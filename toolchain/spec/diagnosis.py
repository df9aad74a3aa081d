"""The output of `diagnose`: where in the model the values first part."""

from msgspec import Struct

from toolchain.spec.expect import Blame, Expect
from toolchain.spec.params import Build, Execute

DIAGNOSIS_FILE = "diagnosis.json"
TRACEABLE: tuple[Blame, ...] = ("quantization", "lowering", "compiler")


class Diagnose(Struct, frozen=True):
    build: Build
    execute: Execute
    expect: Expect


class BadLayer(Struct, frozen=True):
    node: str
    operator: str
    module: str
    figures: str
    remedy: str
    source: str | None = None
    """Joined in when reporting."""


class Diagnosis(Struct, frozen=True, kw_only=True):
    format: int = 1
    first_bad_layer: BadLayer | None = None
    snr_db: dict[str, float] = {}
    """For each node, the quantized model against the float one up to there."""
