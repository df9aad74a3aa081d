"""The files that users type are read alike in each encoding that an editor offers for Unicode."""

import pytest

from toolchain.config.json_files import load_versioned
from toolchain.config.toml_files import TomlFile
from toolchain.config.vela_ini import strict_vela_ini
from toolchain.spec.errors import UsageError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_each_encoding_gives_the_same(tmp_path, encoding, mark):
    def saved(text):
        (tmp_path / "file").write_bytes((mark + text).encode(encoding))
        return tmp_path / "file"

    assert TomlFile(saved('unit = "µs"\r\n'), "file").table == {"unit": "µs"}
    assert load_versioned(saved('{"format": 1, "unit": "µs"}'), dict, 1, "")["unit"] == "µs"
    assert strict_vela_ini(saved("[A]\r\ncore_clock = 5 ; µs\r\n"), "file") == "[A]\ncore_clock=5\n\n"


def test_a_code_page_is_refused(tmp_path):
    (tmp_path / "a.toml").write_bytes('unit = "µs"'.encode("cp1252"))
    with pytest.raises(UsageError, match=r"^a\.toml: not UTF-8 text"):
        TomlFile(tmp_path / "a.toml", "a.toml")
