"""The tools that are in a stage's key."""

from msgspec import Struct


class Tools(Struct, frozen=True):
    packages: tuple[str, ...] = ()
    """Python packages, by the name that imports them."""
    executorch: tuple[str, ...] = ()
    """Folders and files of ExecuTorch. Its developers edit it in place, so a key has the source of just these."""
    patched: bool = False
    """The stage runs under internals/speedups/, so LOWERIT_SPEEDUPS is in its key."""

    def __add__(self, other: "Tools") -> "Tools":
        packages, parts = self.packages + other.packages, self.executorch + other.executorch
        return Tools(packages, tuple(dict.fromkeys(parts)), self.patched or other.patched)


def _arm(*parts: str) -> Tools:
    return Tools(executorch=tuple(f"backends/arm/{part}" for part in parts))


_COMPILE_SPECS = _arm("common/arm_compile_spec.py", "common/pipeline_config.py", "tosa/specification.py")
_PTE_FORMAT = Tools(executorch=("exir/_serialize", "exir/schema.py", "exir/scalar_type.py", "exir/tensor.py"))

NUMPY = Tools(("numpy",))
NATSORT = Tools(("natsort",))
JINJA = Tools(("jinja2",))
TORCH = Tools(("torch", "numpy"), patched=True)
EXECUTORCH_PASSES = Tools(
    ("torchao",), ("exir", "backends/arm", "backends/transforms", "extension/pytree", "extension/flat_tensor")
)
BOARD_KERNELS = Tools(executorch=("kernels/portable/functions.yaml", "kernels/quantized/quantized.yaml"))
CORTEX_M = Tools(executorch=("backends/cortex_m",))
TOSA_SERIALIZER = Tools(("tosa_serializer",))
TOSA_REFERENCE_MODEL = Tools(("tosa_reference_model",))
TOSA_EDITING = Tools(("flatbuffers",)) + TOSA_REFERENCE_MODEL
VELA_OPTIONS = _COMPILE_SPECS + _arm("ethosu/compile_spec.py", "arm_vela.py")
VELA = Tools(("ethosu", "numpy")) + VELA_OPTIONS
MODEL_CONVERTER = Tools(("model_converter",)) + _arm("vgf/backend.py", "vgf/model_converter.py")
PTE_WRITER = (
    Tools(("flatbuffers",)) + _PTE_FORMAT + _COMPILE_SPECS + _arm("ethosu/compile_spec.py", "vgf/compile_spec.py")
)
CPU_KERNELS = _PTE_FORMAT + Tools(executorch=("exir/passes", "exir/operator", "kernels/quantized"))
EXECUTORCH_RUNTIME = CPU_KERNELS + Tools(executorch=("runtime", "extension/pybindings"))

_TEST_HARNESS = _arm("test/tester", "test/common.py", "test/conftest.py", "test/runner_utils.py")
_OTHER_PARTS = ("backends/test", "backends/cortex_m", "kernels/quantized", "runtime", "extension/pybindings")
EDITED_IN_PLACE = {"executorch": (*EXECUTORCH_PASSES.executorch, *_TEST_HARNESS.executorch, *_OTHER_PARTS)}
"""All the parts that a stage or a model may use. A model that imports the package depends on every one."""
