"""Our parameters as ExecuTorch's compile specifications."""

from executorch.backends.arm.common.arm_compile_spec import ArmCompileSpec

from toolchain.backends.table import BACKENDS
from toolchain.internals.compile_specs import as_after_quantizing
from toolchain.spec.params import Compile, Dialect


def for_dialect(dialect: Dialect) -> ArmCompileSpec:
    """A dialect is enough to quantize and lower with; neither looks at the MAC count or at a compiler's flags."""
    return for_compiler(Compile(dialect))


def for_compiler(params: Compile) -> ArmCompileSpec:
    return as_after_quantizing(BACKENDS[params.dialect.backend].compile_spec(params))


def vela_options(spec: ArmCompileSpec) -> dict[str, str]:
    return dict(flag.partition("=")[::2] for flag in spec.compiler_flags)
