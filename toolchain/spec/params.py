"""The parameters of each stage. They are part of its key, so each holds only what that stage reads."""

import zlib
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from toolchain.spec.quantization import Precision, Ranges
from toolchain.spec.target import Backend


class Params(Struct, frozen=True, omit_defaults=True):
    pass


class ModelFile(Params, frozen=True):
    path: str
    """Relative to the workspace."""
    digest: str
    """The file is observed as well; having it in the key gives each of its versions an entry of its own."""
    seed: int = 0
    """Only ExecuTorch's test files have a seed here, which comes from TEST_SEED."""


class ExportCase(ModelFile, frozen=True):
    case: str = ""


class RuleChoice(Params, frozen=True):
    """Which rules are on. The default is none, which gives the bytes of ExecuTorch alone."""

    are_on: bool = False
    without: tuple[str, ...] = ()

    def allows(self, name: str) -> bool:
        return self.are_on and name not in self.without


class Dialect(Params, frozen=True):
    """The TOSA that a backend takes. Targets that agree on it share their quantized and lowered graphs."""

    backend: Backend
    tosa_spec: str | None = None
    npu: Literal["u55", "u85"] | None = None
    """It is set for Ethos-U, where ExecuTorch derives the TOSA specification from the NPU."""
    preserve_io_quantization: bool = False

    @property
    def accelerators(self) -> str | None:
        """Stands for all that share it, where a rule asks for an NPU."""
        return self.npu and f"ethos-{self.npu}-*"


class Scheme(Params, frozen=True):
    """One of ExecuTorch's quantization configurations, and the arguments of the function that makes it."""

    precision: Precision
    arguments: dict[str, bool | int | float] = {}


CONFIG_MAKERS: dict[Precision, str] = {
    "int8": "get_symmetric_quantization_config",
    "16a8w": "get_symmetric_a16w8_quantization_config",
    "8a4w": "get_symmetric_a8w4_quantization_config",
}


class QuantizeRule(Params, frozen=True):
    scope: Literal["global", "io", "module_name", "module_type", "layers", "matmul"]
    scheme: Scheme | None
    """None leaves the scope in float."""
    module: str = ""
    must_match: bool = False
    layers: tuple[str, ...] = ()


class Quantize(Params, frozen=True):
    dialect: Dialect
    rules: tuple[QuantizeRule, ...]
    qat: bool = False
    fold: bool = True
    choice: RuleChoice = RuleChoice()
    ranges: Ranges | None = None
    mask: float | None = None
    equalize: bool = False
    correct_bias: bool = False
    narrow_tables: bool = False
    streams: bool = False
    """State is carried from call to call and reset afterwards, which ExecuTorch's own tests do not do."""
    weight_steps: dict[str, float] = {}

    @property
    def precisions(self) -> list[Precision | None]:
        """Has one for each rule, and None for a rule that leaves its scope in float."""
        return [rule.scheme.precision if rule.scheme else None for rule in self.rules]


class Measure(Params, frozen=True):
    quantize: Quantize
    top1: bool = False
    """The case is judged by its top classes too."""
    ranks_layers: bool = True
    ranks_weights: bool = False


class Lower(Params, frozen=True):
    dialect: Dialect
    two_step: bool = False
    """`to_edge` and then `to_backend`, as some of ExecuTorch's tests ask."""
    passes: tuple[str, ...] = ()
    """Passes of ExecuTorch's own to run on the edge graph, each as `module:Class`."""
    quantized_io: bool = False
    needs_start_state: bool = False
    """ExecuTorch leaves out the start value of a buffer that calls change. Rewrites store it; else it is reported."""
    cortex_m_kernels: bool = False
    choice: RuleChoice = RuleChoice()
    methods: tuple[str, ...] = ()
    """For a graph that calls several methods in turn, their names."""
    channels_last: bool = False


class Limits(Params, frozen=True):
    ram: int | None = None
    flash: int | None = None
    cycles: int | None = None
    cpu_instructions: int | None = None
    method_pool: int | None = None
    temp_pool: int | None = None


class Compile(Params, frozen=True):
    dialect: Dialect
    flags: tuple[str, ...] = ()
    accelerator: str | None = None
    system_config: str | None = None
    memory_mode: str | None = None
    own_vela_ini: bool = False
    max_scratch_size: int | None = None
    choice: RuleChoice = RuleChoice()
    room: Limits = Limits()
    """The budgets of RAM and flash, which an optimization must not break."""


class Execute(Params, frozen=True):
    runner: str
    accelerator: str | None = None
    has_streams: bool = False
    """It is false for ExecuTorch's tests, whose state starts as zeros."""
    board: str | None = None
    judges_layers: bool = False


class Build(Params, frozen=True):
    """How a target turns an exported graph into a program."""

    choice: RuleChoice
    quantize: Quantize | None
    lower: Lower
    compile: Compile | None

    def with_rules(self, choice: RuleChoice) -> "Build":
        quantize, compile_params = (
            params and replace(params, choice=choice) for params in (self.quantize, self.compile)
        )
        return Build(choice, quantize, replace(self.lower, choice=choice), compile_params)  # type: ignore[arg-type]


class WrappedTest(Params, frozen=True):
    case: str
    target: str


class Wrapper(Params, frozen=True):
    model: str
    path: str
    file: str
    tests: tuple[WrappedTest, ...]


def tests_digest(tests: Iterable[WrappedTest]) -> str:
    names = " ".join(f"{test.case}:{test.target}" for test in tests)
    return f"{zlib.crc32(names.encode()):08x}"
