"""What a bundle's templates are given. Workspaces override those templates, so fields are only ever added."""

from typing import Literal

from msgspec import Struct

from toolchain.spec.params import Compile
from toolchain.spec.target import BundleOptions

TEMPLATE_PREFIX = "template "
FIRMWARE_PREFIX = "firmware "
DRIVER_PREFIX = "driver "
"""The prefixes tell templates and the sources of the test firmware from the other inputs of the stage."""


class Bundle(Struct, frozen=True):
    """The parameters of the bundle stage."""

    model: str
    case: str
    target: str
    options: BundleOptions
    compile: Compile | None
    tools: dict[str, str]
    name: str
    """The C identifier."""
    firmware_tools: dict[str, str] = {}
    """With `--firmware`, the version of each program that links or runs it."""


class OnBoard(Struct, frozen=True):
    """The parameters of the board stage."""

    bundle: Bundle
    command: str


class LinkedFirmware(Struct, frozen=True):
    """The sizes of a firmware that passed its self-check on QEMU."""

    flash_bytes: int
    code_bytes: int
    """The part of the flash that is neither the model nor the self-check's data."""
    ram_bytes: int
    has_arms_driver: bool = False


class Bundled(Struct, frozen=True):
    notes: list[str] = []
    firmware: LinkedFirmware | None = None


class Port(Struct, frozen=True, kw_only=True):
    """An input or an output of the program."""

    index: int
    """Its position among the method's inputs or outputs."""
    kind: Literal["tensor", "scalar", "none"]
    dtype: str
    shape: tuple[int, ...] = ()
    dim_order: tuple[int, ...] = ()
    """The axes from the outermost in memory to the innermost."""
    layout: str = "contiguous"
    quantized: bool = False
    """The firmware deals in the integers, rather than the program quantizing or dequantizing for it."""
    scale: float = 0.0
    zero_point: int = 0
    golden: bytes = b""
    atol: float = 0.0
    rtol: float = 0.0
    name: str = ""
    """An output's key or field, if it has one."""
    macro: str = ""
    """That name as part of a C macro, unless it cannot be told from another's."""
    sequence: tuple[bytes, ...] = ()
    """For a model with state, its value in each call that the self-check makes."""


class Npu(Struct, frozen=True):
    accelerator: str
    product: int
    macs: int
    system_config: str
    memory_mode: str
    flags: tuple[str, ...]
    ports: tuple[int, int, int] = (1, 0, 0)
    """The bus ports of its constants, its scratch and its fast scratch. Port 0 leads to SRAM."""

    @property
    def port_settings(self) -> dict[str, int]:
        """The driver's choices 0 and 1 are port 0, and 2 and 3 are port 1."""
        constants, scratch, fast = self.ports
        choices = (1 + constants, 1 + 2 * constants, 2 * scratch, 1 + 2 * fast)
        return dict(zip(("NPU_QCONFIG", *(f"NPU_REGIONCFG_{region}" for region in range(3))), choices, strict=True))


class DriverCall(Struct, frozen=True):
    """A program that is one call of the NPU's driver."""

    commands_offset: int
    commands_bytes: int
    weights_offset: int
    weights_bytes: int
    """All four are places in the .pte."""
    inputs: list[tuple[int, int]]
    """Pairs of an input's number and its offset in scratch."""
    outputs: list[int]
    """Each output's offset in scratch."""


class PlainC(Struct, frozen=True):
    """A program that needs no runtime, as lines of C."""

    methods: list[list[str]]
    start: list[str] = []
    """These give the state its start values."""
    pool_bytes: int = 0

    @property
    def needs_math(self) -> bool:
        return any("lowerit_softmax" in line for lines in self.methods for line in lines)


class Method(Struct, frozen=True):
    """Where a method's inputs and outputs lie among those of the program."""

    name: str
    first_input: int
    input_count: int
    first_output: int
    output_count: int
    buffers: list[int]
    """The numbers of the planned buffers that it takes."""


class Program(Struct, frozen=True, kw_only=True):
    pte: bytes
    method: str
    """The name of the first method."""
    methods: list[Method]
    inputs: list[Port]
    outputs: list[Port]
    planned_buffers: list[int]
    scratch_bytes: int
    fast_scratch_bytes: int
    kernels: list[str]
    backends: list[str]
    npu: Npu | None
    state_buffers: tuple[str, ...] = ()
    feedback: tuple[tuple[int, int], ...] = ()
    """Pairs of an output and the input that it feeds."""
    sequence_calls: int = 0
    driver_call: DriverCall | None = None
    """It is set for a program that does nothing else."""
    plain_c: PlainC | None = None
    why_runtime: str | None = None
    file: str = "model.pte"
    """The name of the file that has the bytes of `pte`."""

    @property
    def infer_suffix(self) -> str | None:
        """That of NAME_infer's source. A .tflite that needs its own runtime has none."""
        return "c" if self.plain_c else "cpp" if self.file == "model.pte" else None
