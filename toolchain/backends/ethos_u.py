"""The Ethos-U55, U65 and U85, for which Vela compiles TOSA to a command stream."""

from collections.abc import Iterator
from typing import Any

from toolchain.backends import Backend
from toolchain.spec.params import Compile, Dialect
from toolchain.spec.target import TargetConfig, npu_dialect

# The .pte holds Vela's flags, so the user's file goes by this name whatever its path.
VELA_INI = "vela.ini"
# ExecuTorch passes these after the user's flags, and Vela takes the last of each.
_KEYS_OF_FLAGS = {
    "--accelerator-config": "accelerator",
    "--system-config": "system_config",
    "--memory-mode": "memory_mode",
    "--config": "vela_ini",
}


def _problems(config: TargetConfig) -> Iterator[tuple[str, str]]:
    if config.ethos_u.accelerator is None:
        yield "backend", "an Ethos-U target needs `accelerator` under [ethos_u]"
    for flag in " ".join(config.ethos_u.extra_flags).split():
        if key := _KEYS_OF_FLAGS.get(flag.partition("=")[0]):
            yield "extra_flags", f"Vela would ignore {flag} here; set `{key}` under [ethos_u]"


def _compile(config: TargetConfig, dialect: Dialect) -> Compile:
    npu = config.ethos_u
    hardware = (npu.accelerator, npu.system_config, npu.memory_mode)
    return Compile(dialect, npu.extra_flags, *hardware, bool(npu.vela_ini))


def _compile_spec(params: Compile) -> Any:
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    return EthosUCompileSpec(
        # Quantizing and lowering name no accelerator, since any with the same dialect gives the same graph.
        params.accelerator or f"ethos-{params.dialect.npu}-128",
        system_config=params.system_config,
        memory_mode=params.memory_mode,
        extra_flags=list(params.flags),
        config_ini=VELA_INI if params.own_vela_ini else None,
        max_scratch_size=params.max_scratch_size,
    )


BACKEND = Backend(
    name="ethos-u",
    sections=("ethos_u", "fvp", "qemu", "board", "kernels", "cpu_kernels"),
    has_portable_kernels_only=True,
    problems=_problems,
    dialect=lambda config, precisions: Dialect("ethos-u", npu=npu_dialect(config.ethos_u.accelerator)),
    compile=_compile,
    compile_spec=_compile_spec,
    compiler_remedy="Vela compiles it wrongly, and none of our workarounds cures that; {avoid}",
    quantizer="EthosUQuantizer",
    doctor=("u55", "Vela and the Ethos-U simulator"),
)
