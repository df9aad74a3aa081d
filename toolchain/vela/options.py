"""Vela's options as ExecuTorch would give them, for builds that must not import it."""

from pathlib import Path

from toolchain.backends.ethos_u import VELA_INI
from toolchain.config.vela_ini import strict_vela_ini
from toolchain.engine.job import Job
from toolchain.spec.params import Compile
from toolchain.spec.target import product_of

_DEFAULTS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
}


def hardware_options(params: Compile) -> dict[str, str]:
    system, memory_mode = _DEFAULTS[product_of(params.accelerator)]
    return {
        "--accelerator-config": str(params.accelerator),
        "--config": VELA_INI if params.own_vela_ini else "Arm/vela.ini",
        "--system-config": params.system_config or system,
        "--memory-mode": params.memory_mode or memory_mode,
    }


def write_vela_ini(job: Job, params: Compile) -> None:
    if params.own_vela_ini:
        Path(VELA_INI).write_text(strict_vela_ini(job.inputs[VELA_INI], VELA_INI))
