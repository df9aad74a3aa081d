"""A vela.ini as people save and type it."""

import pytest

from toolchain.config.target_files import TargetFiles
from toolchain.config.vela_ini import strict_vela_ini
from toolchain.spec.errors import UsageError

CLEAN = "[System_Config.Mine]\ncore_clock=500e6\naxi0_port=Sram\nSram_clock_scale=1.0\n\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        f"; 5 µs\n{CLEAN}".encode("cp1252"),
        CLEAN.replace("\n", "\r\n  ").encode(),
        CLEAN.replace("500e6", " 500e6 ; 500 MHz").encode(),
        CLEAN.replace("Sram", "SRAM").encode(),
    ],
)
def test_it_gives_the_same_as_a_clean_one(tmp_path, saved):
    (tmp_path / "a.ini").write_bytes(saved)
    assert strict_vela_ini(tmp_path / "a.ini", "a.ini") == CLEAN


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.replace("500e6", "500 MHz").encode(), r"`core_clock` in \[System_Config.Mine\].*without a unit"),
        (CLEAN.replace("1.0", "1,0").encode(), "`Sram_clock_scale`.*positive number"),
        (CLEAN.replace("=Sram", "=Sräm").encode("cp1252"), "`axi0_port`.*one of Sram, Dram"),
        (f"{CLEAN}inherit=Gone".encode(), r"no section \[Gone\]"),
        (f"{CLEAN}inherit=System_Config.Mine".encode(), "circle"),
        (f"{CLEAN}CORE_CLOCK=1".encode(), "line 6.*already exists"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(tmp_path, saved, message):
    (tmp_path / "targets").mkdir()
    (tmp_path / "targets/chip.ini").write_bytes(saved)
    (tmp_path / "targets/board.toml").write_text('extends = "u55"\nethos_u.vela_ini = "chip.ini"')
    with pytest.raises(UsageError, match=f"^targets/chip.ini: .*{message}"):
        TargetFiles(tmp_path)["board"]
