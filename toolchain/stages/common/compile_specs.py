"""Our recipes as ExecuTorch's compile specifications."""

from executorch.backends.arm.common.arm_compile_spec import ArmCompileSpec
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.vgf import VgfCompileSpec

from toolchain.internals.compile_specs import as_after_quantizing, set_preserve_io_quantization
from toolchain.spec.params import Compile, Dialect

# The .pte holds Vela's flags, so the user's file goes by this name whatever its path.
OWN_VELA_INI = "vela.ini"


def for_dialect(dialect: Dialect) -> ArmCompileSpec:
    """Enough to quantize and lower with; neither looks at the MAC count or at a compiler's flags."""
    return for_compiler(Compile(dialect, accelerator=f"ethos-{dialect.npu}-128" if dialect.npu else None))


def for_compiler(recipe: Compile) -> ArmCompileSpec:
    return as_after_quantizing(_made(recipe))


def vela_options(spec: ArmCompileSpec) -> dict[str, str]:
    return dict(flag.partition("=")[::2] for flag in spec.compiler_flags)


def _made(recipe: Compile) -> ArmCompileSpec:
    dialect = recipe.dialect
    if dialect.backend == "tosa":
        return TosaCompileSpec(dialect.tosa_spec)
    if dialect.backend == "vgf":
        spec = VgfCompileSpec(dialect.tosa_spec, list(recipe.flags))
        return set_preserve_io_quantization(spec, dialect.preserve_io_quantization)
    return EthosUCompileSpec(
        recipe.accelerator,
        system_config=recipe.system_config,
        memory_mode=recipe.memory_mode,
        extra_flags=list(recipe.flags),
        config_ini=OWN_VELA_INI if recipe.own_vela_ini else None,
        max_scratch_size=recipe.max_scratch_size,
    )
