"""The packages whose versions are in a stage's key. Which of their files it uses is found out as it runs."""

from msgspec import Struct


class Tools(Struct, frozen=True):
    packages: tuple[str, ...] = ()
    """Python packages, by the name that imports them."""
    patched: bool = False
    """The stage runs under internals/speedups/, so LOWERIT_SPEEDUPS is in its key."""

    def __add__(self, other: "Tools") -> "Tools":
        return Tools(self.packages + other.packages, self.patched or other.patched)


NUMPY = Tools(("numpy",))
NATSORT = Tools(("natsort",))
JINJA = Tools(("jinja2",))
TORCH = Tools(("torch", "numpy"), patched=True)
EXECUTORCH = Tools(("executorch",))
EXECUTORCH_PASSES = EXECUTORCH + Tools(("torchao",))
TOSA_SERIALIZER = Tools(("tosa_serializer",))
TOSA_REFERENCE_MODEL = Tools(("tosa_reference_model",))
TOSA_EDITING = Tools(("flatbuffers",)) + TOSA_REFERENCE_MODEL
VELA = EXECUTORCH + Tools(("ethosu", "numpy"))
MODEL_CONVERTER = EXECUTORCH + Tools(("model_converter",))
TFLITE = Tools(("ethosu", "numpy", "flatbuffers", "ai_edge_litert"))
PTE_WRITER = EXECUTORCH + Tools(("flatbuffers",))

EDITED_IN_PLACE = ("executorch",)
"""People edit these even in site-packages, so a record depends on the source of the parts that its action used."""
EDITED_ALL_DAY = tuple(
    f"executorch/backends/arm/{folder}" for folder in ("_passes", "operators", "operator_support", "quantizer", "tosa")
)
"""In these folders a record depends only on the functions that ran. No model's `forward` calls one of them."""
