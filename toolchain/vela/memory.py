"""Where a Vela configuration puts the NPU's weights, commands and scratch.

Vela's summary cannot tell: when they are in SRAM, it calls that memory on-chip flash.
"""

import configparser
from pathlib import Path

import ethosu.vela


def bus_ports(options: dict[str, str]) -> tuple[int, int, int]:
    """The ports of the constants, the scratch and the fast scratch. `options` are Vela's flags."""
    config, memory_mode = _config(options), f"Memory_Mode.{options['--memory-mode']}"
    if not config.has_section(memory_mode):  # It is Vela's internal default, as in its architecture_features.py.
        return 1, int("u55" not in options["--accelerator-config"]), 0
    const, arena, cache = (_setting(config, memory_mode, f"{area}_mem_area") for area in ("const", "arena", "cache"))
    return int(const == "Axi1"), int(arena == "Axi1"), int(cache == "Axi1")


def constants_are_in_sram(options: dict[str, str]) -> bool:
    config, system, port = _config(options), f"System_Config.{options['--system-config']}", bus_ports(options)[0]
    if not config.has_section(system):
        return port == 0
    return (_setting(config, system, f"axi{port}_port") or "Sram") == "Sram"


def _config(options: dict[str, str]) -> configparser.ConfigParser:
    config, path = configparser.ConfigParser(), Path(options["--config"])
    config.read(path if path.is_file() else Path(ethosu.vela.__path__[0]).parent / "config_files" / path)
    return config


def _setting(config: configparser.ConfigParser, section: str, key: str) -> str | None:
    """Vela has compiled with this file already, so no section inherits from itself."""
    if config.has_option(section, key) or not config.has_option(section, "inherit"):
        return config.get(section, key, fallback=None)
    return _setting(config, config.get(section, "inherit"), key)
