"""Where a Vela configuration puts the NPU's weights and commands.

Vela's summary cannot tell: when they are in SRAM, it calls that memory on-chip flash.
"""

import configparser
from pathlib import Path

import ethosu.vela


def constants_are_in_sram(options: dict[str, str]) -> bool:
    """`options` are Vela's flags. The defaults are those of Vela's architecture_features.py."""
    config, path = configparser.ConfigParser(), Path(options["--config"])
    config.read(path if path.is_file() else Path(ethosu.vela.__path__[0]).parent / "config_files" / path)
    memory_mode, system = f"Memory_Mode.{options['--memory-mode']}", f"System_Config.{options['--system-config']}"
    if not config.has_section(memory_mode):  # It is Vela's internal default, which never has them in SRAM.
        return False
    port = _setting(config, memory_mode, "const_mem_area") or "Axi0"
    if not config.has_section(system):
        return port == "Axi0"
    return (_setting(config, system, f"{port.lower()}_port") or "Sram") == "Sram"


def _setting(config: configparser.ConfigParser, section: str, key: str) -> str | None:
    """Vela has compiled with this file already, so no section inherits from itself."""
    if config.has_option(section, key) or not config.has_option(section, "inherit"):
        return config.get(section, key, fallback=None)
    return _setting(config, config.get(section, "inherit"), key)
