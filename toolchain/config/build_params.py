"""Turns the settings of a target and a case into the parameters of the stages."""

import os

from msgspec.structs import replace

from toolchain.backends.table import BACKENDS
from toolchain.runners import Runner
from toolchain.runners.table import runners_of
from toolchain.spec.errors import UsageError
from toolchain.spec.expect import Expect
from toolchain.spec.params import Build, Limits, Lower, Quantize, QuantizeRule, RuleChoice, Scheme
from toolchain.spec.quantization import Choices, ModulePrecision
from toolchain.spec.sizes import parse_size
from toolchain.spec.target import TargetConfig
from toolchain.spec.tuning import Tuning

_UNTUNED = Tuning()


def build_params(
    config: TargetConfig,
    choices: Choices | None = None,
    without_rules: tuple[str, ...] = (),
    tuning: Tuning | None = None,
) -> Build:
    """A case's `choices` and its `tuning` count only on a target that quantizes."""
    assert config.backend is not None
    backend, precision = BACKENDS[config.backend], config.quantization.precision
    if choices is None or precision == "none":
        choices, tuning = Choices(), None
    tuning = tuning or _UNTUNED
    overall = tuning.precision or choices.precision or precision
    precisions = (overall, *choices.by_name.values(), *choices.by_type.values(), *tuning.layers.values())
    dialect = backend.dialect(config, precisions)
    choice = RuleChoice(config.rewrites, without_rules if config.rewrites else ())
    lower = Lower(
        dialect,
        quantized_io=choices.quantized_io or tuning.quantized_io,
        needs_start_state=True,
        cortex_m_kernels=config.cpu_kernels == "cortex-m",
        choice=choice,
        channels_last=tuning.channels_last,
    )
    compile_params = backend.compile(config, dialect) if backend.compile else None
    if compile_params:
        compile_params = replace(compile_params, flags=(*compile_params.flags, *tuning.vela_flags), choice=choice)
    if overall == "none":
        return Build(choice, None, lower, compile_params)
    quantize = Quantize(
        dialect,
        _rules(config, overall, choices, tuning),
        choice=choice,
        ranges=tuning.ranges or choices.ranges,
        streams=True,
        mask=tuning.mask,
        equalize=tuning.equalize,
        correct_bias=tuning.correct_bias,
        narrow_tables=tuning.narrow_tables,
        weight_steps=tuning.weight_steps,
    )
    return Build(choice, quantize, lower, compile_params)


def choose_runner(build: Build, config: TargetConfig) -> Runner:
    """LOWERIT_RUNNER comes before the target's own choice. A backend with one runner ignores both."""
    runners = runners_of(build.lower.dialect.backend)
    chosen = (os.environ.get("LOWERIT_RUNNER") or config.runner) if len(runners) > 1 else None
    if chosen and chosen not in runners:
        raise UsageError(f'LOWERIT_RUNNER is "{chosen}"; it can be {" or ".join(runners)}')
    return runners[chosen or next(iter(runners))]


def test_seed() -> int:
    """The seed of ExecuTorch's test files, read as their conftest.py reads it."""
    chosen = os.environ.get("TEST_SEED", "0")
    if not chosen.isdecimal() or int(chosen) >= 2**32:
        raise UsageError(f'TEST_SEED is "{chosen}"; a cached result needs a fixed number below 2**32')
    return int(chosen)


def limits(config: TargetConfig, expect: Expect) -> Limits:
    """The tighter of the target's budget and the case's."""
    pairs = ((getattr(config.budget, name), getattr(expect, f"max_{name}")) for name in Limits.__struct_fields__)
    return Limits(*(min((parse_size(one) for one in pair if one is not None), default=None) for pair in pairs))


def _rules(
    config: TargetConfig, overall: ModulePrecision, choices: Choices, tuning: Tuning
) -> tuple[QuantizeRule, ...]:
    chosen = config.quantization

    def scheme(precision: ModulePrecision) -> Scheme | None:
        arguments = {"is_per_channel": chosen.per_channel} | ({"is_qat": False} if precision == "8a4w" else {})
        return None if precision == "float" else Scheme(precision, dict(arguments))

    def of_layers(precision: ModulePrecision) -> list[QuantizeRule]:
        names = tuple(sorted(name for name, one in tuning.layers.items() if one == precision))
        return [QuantizeRule("layers", scheme(precision), layers=names)] if names else []

    rules = [
        *([QuantizeRule("io", scheme(overall))] if chosen.symmetric_io else []),
        QuantizeRule("global", scheme(overall)),
    ]
    # The quantizer lets a later rule override an earlier one, so the narrowest come last.
    rules += (QuantizeRule("module_type", scheme(one), name, True) for name, one in choices.by_type.items())
    by_depth = sorted(choices.by_name.items(), key=lambda rule: rule[0].count("."))
    rules += (QuantizeRule("module_name", scheme(one), name, True) for name, one in by_depth)
    matmul = [QuantizeRule("matmul", scheme("16a8w"))] if tuning.int8_matmul else []
    return (*rules, *of_layers("16a8w"), *matmul, *of_layers("int8"), *of_layers("8a4w"), *of_layers("float"))
