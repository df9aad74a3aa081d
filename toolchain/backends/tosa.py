"""TOSA itself, which is not compiled any further."""

from collections.abc import Collection, Iterator
from typing import Any

from toolchain.backends import Backend
from toolchain.spec.params import Compile, Dialect
from toolchain.spec.target import TargetConfig

_EXTENSIONS = (("16a8w", "int16"), ("8a4w", "int4"))


def specification(config: TargetConfig, precisions: Collection[str]) -> str:
    """A name such as `TOSA-1.0+INT+int16`."""
    profiles = config.tosa.profiles or ("FP" if config.quantization.precision == "none" else "INT",)
    extensions = dict.fromkeys((*config.tosa.extensions, *(name for one, name in _EXTENSIONS if one in precisions)))
    return "+".join((f"TOSA-{config.tosa.version}", *profiles, *extensions))


def problems(config: TargetConfig) -> Iterator[tuple[str, str]]:
    if config.budget.cycles is not None:
        yield "cycles", "only Ethos-U targets have an estimate of cycles to hold against a budget"
    if config.quantization.precision != "none" and config.tosa.profiles and "INT" not in config.tosa.profiles:
        yield "profiles", 'a quantized target needs "INT" in `tosa.profiles`'


def _compile_spec(params: Compile) -> Any:
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

    return TosaCompileSpec(params.dialect.tosa_spec)


BACKEND = Backend(
    name="tosa",
    sections=("tosa",),
    problems=problems,
    dialect=lambda config, precisions: Dialect("tosa", specification(config, precisions)),
    compile=None,
    compile_spec=_compile_spec,
    quantizer="TOSAQuantizer",
    doctor=("tosa-int", "TOSA reference model"),
)
