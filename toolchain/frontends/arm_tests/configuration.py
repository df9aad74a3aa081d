"""A pipeline's compile specification and quantizer, as our stages' parameters."""

import contextlib
from typing import Any

from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.test.tester.quantize import ArmQuantize
from executorch.backends.arm.vgf import VgfCompileSpec

from toolchain.backends import compile_specs
from toolchain.backends.table import BACKENDS
from toolchain.internals.compile_specs import as_after_quantizing, as_stored
from toolchain.internals.harness import InexpressibleError, QuantizerSpy
from toolchain.spec.params import CONFIG_MAKERS, Build, Compile, Dialect, Quantize, QuantizeRule, Scheme
from toolchain.spec.target import npu_dialect, product_of

_PRECISIONS = {maker: precision for precision, maker in CONFIG_MAKERS.items()}
_FLAGS_THAT_EXECUTORCH_APPENDS = 5
# These only ask for files to be written on the side, and build/ has them all.
_DEBUG_KEYS = ("debug_artifact_path", "dump_debug_info")


def compile_params(spec: Any) -> Compile:
    if isinstance(spec, EthosUCompileSpec):
        flags = compile_specs.vela_options(spec)
        params = Compile(
            Dialect("ethos-u", npu=npu_dialect(spec.target)),
            tuple(spec.compiler_flags[:-_FLAGS_THAT_EXECUTORCH_APPENDS]),
            spec.target,
            flags.get("--system-config"),
            flags.get("--memory-mode"),
            max_scratch_size=spec.max_scratch_size,
        )
    elif isinstance(spec, VgfCompileSpec):
        dialect = Dialect("vgf", str(spec.tosa_spec), preserve_io_quantization=spec.preserve_io_quantization)
        params = Compile(dialect, tuple(spec.compiler_flags))
    else:
        params = Compile(Dialect("tosa", str(spec.tosa_spec)))
    if differing := _settings(spec) ^ _settings(compile_specs.for_compiler(params)):
        raise InexpressibleError(f"its compile specification sets {min(differing)[0]} in a way that targets cannot")
    return params


def _settings(spec: Any) -> set[tuple[str, bytes]]:
    stored = as_stored(as_after_quantizing(spec))
    return {(setting.key, setting.value) for setting in stored if setting.key not in _DEBUG_KEYS}


def quantize_params(stage: Any, dialect: Dialect, spec: Any, spy: QuantizerSpy) -> Quantize:
    if stage is None:
        return Quantize(dialect, (QuantizeRule("global", Scheme("int8")),))
    quantizer: Any = getattr(stage, "quantizer", None)
    usual = type(stage) is ArmQuantize and type(quantizer).__name__ == BACKENDS[dialect.backend].quantizer
    if not usual or not quantizer.use_composable_quantizer or quantizer.tosa_spec != spec.tosa_spec:
        raise InexpressibleError("it brings a quantizer or a quantize stage of its own")
    if stage.dynamic_shapes is not None:
        raise InexpressibleError("it has dynamic shapes")
    rules = tuple(_rule(method, values, spy) for method, values in spy.calls(quantizer))
    return Quantize(dialect, rules, bool(stage.is_qat), bool(stage.fold_quantize))


def _rule(method: str, values: list[Any], spy: QuantizerSpy) -> QuantizeRule:
    *where, config = values or [None]
    if method not in ("set_global", "set_io", "set_module_name", "set_module_type"):
        raise InexpressibleError(f"it calls the quantizer's {method}")
    if config is not None and id(config) not in spy.configs:
        raise InexpressibleError("it builds a quantization configuration of its own")
    scheme = None
    if config is not None:
        _, maker, arguments = spy.configs[id(config)]
        scheme = Scheme(_PRECISIONS[maker], arguments)
    module: Any = where[0] if where else ""
    if method == "set_module_type":
        module = f"{module.__module__}:{module.__qualname__}"
    return QuantizeRule(method.removeprefix("set_"), scheme, module)  # type: ignore[arg-type]


def pass_names(passes: Any) -> tuple[str, ...]:
    """Refuses a pass unless `lower` can make it again by name, which needs one of ExecuTorch's with no arguments."""

    def settings(graph_pass: Any) -> dict[str, Any]:
        return {name: value for name, value in vars(graph_pass).items() if not hasattr(value, "__dict__")}

    for graph_pass in passes:
        kind = type(graph_pass)
        with contextlib.suppress(TypeError):
            if kind.__module__.startswith("executorch.") and settings(graph_pass) == settings(kind()):
                continue
        raise InexpressibleError(f"it runs a pass of its own, {kind.__name__}")
    return tuple(f"{type(graph_pass).__module__}:{type(graph_pass).__qualname__}" for graph_pass in passes)


def nearest_target(build: Build) -> str:
    dialect, rules = build.lower.dialect, build.quantize.rules if build.quantize else ()
    overall = [rule.scheme.precision for rule in rules if rule.scope == "global" and rule.scheme]
    wide = overall[-1:] == ["16a8w"]
    if dialect.backend == "vgf":
        return "vgf-int" if build.quantize else "vgf-fp"
    if build.compile:
        npu = product_of(build.compile.accelerator)
    elif "+u55" in str(dialect.tosa_spec):
        npu = "u55"
    else:
        return "tosa-a16w8" if wide else "tosa-int" if "+INT" in str(dialect.tosa_spec) else "tosa-fp"
    return f"{npu}-a16w8" if wide and npu != "u65" else npu


def guessed_target(test_name: str) -> str:
    """The target of a test whose pipeline was never seen. Arm's tests carry their target in their names."""
    words = test_name.lower().split("_")
    wide = "-a16w8" if {"a16w8", "16a8w"} & set(words) else ""
    for npu in ("u55", "u85", "u65"):
        if npu in words:
            return npu if npu == "u65" else npu + wide
    if "vgf" in words:
        return "vgf-int" if ("quant" in words and "no" not in words) or "int" in words else "vgf-fp"
    return f"tosa{wide}" if wide else "tosa-int" if "INT" in test_name else "tosa-fp"
