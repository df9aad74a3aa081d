"""The private parts of Arm's compile specifications."""

from executorch.backends.arm.common.arm_compile_spec import ArmCompileSpec
from executorch.exir.backend.compile_spec_schema import CompileSpec

# VgfPipeline offers this choice; the specification has no public way to make it.
set_preserve_io_quantization = ArmCompileSpec._set_preserve_io_quantization


def as_after_quantizing(spec: ArmCompileSpec) -> ArmCompileSpec:
    """ExecuTorch's flow gives one specification to the quantizer and then to the partitioner.

    The quantizer's use fills in its pass configuration, and a U55's then becomes part of the .pte.
    """
    spec._get_pass_pipeline_config()
    return spec


def as_stored(spec: ArmCompileSpec) -> list[CompileSpec]:
    """The form in which a .pte holds it, for a delegate that was compiled after the .pte was made."""
    return list(spec._to_list())
