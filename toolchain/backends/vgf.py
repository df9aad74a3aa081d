"""VGF for Vulkan, which the ML SDK's model converter makes from TOSA."""

from typing import Any

from toolchain.backends import Backend, tosa
from toolchain.spec.params import Compile, Dialect


def _compile_spec(params: Compile) -> Any:
    from executorch.backends.arm.vgf import VgfCompileSpec

    from toolchain.internals.compile_specs import set_preserve_io_quantization

    spec = VgfCompileSpec(params.dialect.tosa_spec, list(params.flags))
    return set_preserve_io_quantization(spec, params.dialect.preserve_io_quantization)


BACKEND = Backend(
    name="vgf",
    sections=("tosa", "vgf"),
    problems=tosa.problems,
    dialect=lambda config, precisions: Dialect("vgf", tosa.specification(config, precisions)),
    compile=lambda config, dialect: Compile(dialect, config.vgf.extra_flags),
    compile_spec=_compile_spec,
    compiler_remedy="the fault is in the converter, a shader or the driver; {avoid}, and report it",
    quantizer="VgfQuantizer",
    doctor=("vgf-fp", "VGF on Vulkan"),
)
