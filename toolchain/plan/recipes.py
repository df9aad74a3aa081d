"""A target's settings, dealt out to the stages that read them."""

import os
from pathlib import Path

from toolchain.spec.errors import UsageError
from toolchain.spec.expect import Expect
from toolchain.spec.params import Build, Compile, Dialect, Execute, Limits, Lower, Quantize, QuantizeRule, Scheme
from toolchain.spec.quantization import Choices, ModulePrecision
from toolchain.spec.sizes import parse_size
from toolchain.spec.target import TargetConfig, npu_dialect


def build_recipe(config: TargetConfig, choices: Choices | None = None) -> Build:
    """A case's `choices` count only on a target that quantizes."""
    if choices is None or config.quantization.precision == "none":
        choices = Choices()
    dialect = _dialect(config, choices)
    lower = Lower(dialect, quantized_io=choices.quantized_io)
    return Build(config.rewrites, _quantize(config, choices, dialect), lower, _compile(config, dialect))


def execute_recipe(build: Build, config: TargetConfig, runner: str | None) -> Execute:
    """`runner` overrides the target's choice for Ethos-U."""
    if build.compile is None:
        return Execute("tosa_reference")
    if build.compile.dialect.backend == "vgf":
        return Execute("vulkan")
    chosen = runner or os.environ.get("LOWERIT_RUNNER") or config.runner
    if chosen not in ("simulator", "fvp"):
        raise UsageError(f'LOWERIT_RUNNER is "{chosen}"; it can be simulator or fvp')
    return Execute("fvp", build.compile.accelerator) if chosen == "fvp" else Execute("simulator")


def runner_elf(config: TargetConfig) -> str | None:
    """A target's own comes first: each ELF is built for one NPU, and the variable speaks for all targets."""
    chosen = config.fvp.elf or os.environ.get("LOWERIT_FVP_ELF") or None
    if chosen and not Path(chosen).is_file():
        raise UsageError(f"LOWERIT_FVP_ELF: there is no file {chosen}")
    return chosen


def test_seed() -> int:
    """As ExecuTorch's conftest.py reads it."""
    chosen = os.environ.get("TEST_SEED", "0")
    if not chosen.isdecimal() or int(chosen) >= 2**32:
        raise UsageError(f'TEST_SEED is "{chosen}"; a cached result needs a fixed number below 2**32')
    return int(chosen)


def limits(config: TargetConfig, expect: Expect) -> Limits:
    """Both budgets hold."""
    budget = config.budget
    pairs = ((budget.ram, expect.max_ram), (budget.flash, expect.max_flash), (budget.cycles, expect.max_cycles))
    return Limits(*(min((parse_size(one) for one in pair if one is not None), default=None) for pair in pairs))


def _dialect(config: TargetConfig, choices: Choices) -> Dialect:
    assert config.backend is not None
    if config.backend == "ethos-u":
        return Dialect("ethos-u", npu=npu_dialect(config.ethos_u.accelerator))
    precision = config.quantization.precision
    profiles = config.tosa.profiles or ("FP" if precision == "none" else "INT",)
    wide = "16a8w" in (choices.precision or precision, *choices.by_name.values(), *choices.by_type.values())
    extensions = dict.fromkeys((*config.tosa.extensions, *(["int16"] if wide else [])))
    return Dialect(config.backend, "+".join((f"TOSA-{config.tosa.version}", *profiles, *extensions)))


def _quantize(config: TargetConfig, choices: Choices, dialect: Dialect) -> Quantize | None:
    chosen = config.quantization
    if chosen.precision == "none":
        return None

    def scheme(precision: ModulePrecision) -> Scheme | None:
        return None if precision == "float" else Scheme(precision, {"is_per_channel": chosen.per_channel})

    overall = scheme(choices.precision or chosen.precision)
    rules = [*([QuantizeRule("io", overall)] if chosen.symmetric_io else []), QuantizeRule("global", overall)]
    # The quantizer lets a later rule override an earlier one, so the narrowest come last.
    rules += (QuantizeRule("module_type", scheme(one), name, True) for name, one in choices.by_type.items())
    by_depth = sorted(choices.by_name.items(), key=lambda rule: rule[0].count("."))
    rules += (QuantizeRule("module_name", scheme(one), name, True) for name, one in by_depth)
    return Quantize(dialect, tuple(rules), rewrites=config.rewrites)


def _compile(config: TargetConfig, dialect: Dialect) -> Compile | None:
    if config.backend == "tosa":
        return None
    if config.backend == "vgf":
        return Compile(dialect, config.vgf.extra_flags)
    npu = config.ethos_u
    return Compile(dialect, npu.extra_flags, npu.accelerator, npu.system_config, npu.memory_mode, bool(npu.vela_ini))
