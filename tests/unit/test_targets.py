import re

import pytest

from toolchain import Expect
from toolchain.config.build_params import build_params, limits
from toolchain.config.workspace import Workspace
from toolchain.spec.errors import UsageError

BOARD = 'extends = "u55"\n\n[ethos_u]\naccelerator = "ethos-u55-256"\n\n[budget]\nram = "256 KiB"\n'


def load(space, name="board"):
    return Workspace(space.root).targets[name]


def test_the_built_in_targets(space):
    assert Workspace(space.root).targets.names == sorted(
        "tosa-fp tosa-int tosa-a16w8 u55 u55-a16w8 u65 u85 u85-a16w8 vgf-fp vgf-int".split()  # noqa: SIM905
    )


def test_extending_merges_section_by_section(space):
    space.write("targets/board.toml", BOARD)
    space.write("targets/child.toml", 'extends = "board"\n[ethos_u]\nmemory_mode = "Sram_Only"')
    child = load(space, "child")
    compile_params = build_params(child.config).compile
    assert child.lineage == ("u55", "board", "child")
    assert (compile_params.accelerator, compile_params.memory_mode) == ("ethos-u55-256", "Sram_Only")
    assert limits(child.config, Expect()).ram == 262144


def test_a_workspaces_own_file_comes_first_and_may_extend_its_namesake(space):
    space.write("targets/u55.toml", BOARD)
    assert load(space, "u55").config.ethos_u.accelerator == "ethos-u55-256"


def test_extensions_and_symmetric_io_reach_the_parameters(space):
    space.write(
        "targets/board.toml", 'extends = "tosa-a16w8"\ntosa.extensions = ["int4"]\nquantization.symmetric_io = true'
    )
    params = build_params(load(space).config)
    assert params.lower.dialect.tosa_spec == "TOSA-1.0+INT+int4+int16"
    assert [rule.scope for rule in params.quantize.rules] == ["io", "global"]


def test_a_file_from_windows(space):
    (space / "targets/board.toml").write_bytes(b"\xef\xbb\xbf" + BOARD.replace("\n", "\r\n").encode())
    assert load(space).config.budget.ram == "256 KiB"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("accelerator", "acelerator", "board.toml:4: unknown key `ethos_u.acelerator`. Did you mean accelerator?"),
        ("[budget]", "[budgets]", "board.toml:6: unknown key `budgets`. Did you mean budget or bundle?"),
        ("[ethos_u]\n", "", "board.toml:3: unknown key `accelerator`. Did you mean ethos_u.accelerator?"),
        (
            "u55-256",
            "u55-255",
            'board.toml:4: `ethos_u.accelerator` cannot be "ethos-u55-255". Did you mean ethos-u55-256',
        ),
        ('"u55"', '"u56"', 'board.toml:1: there is no target "u56" to extend. Did you mean u55'),
        ('"u55"', '"other"', "circle: board -> other -> board"),
        ('"u55"', '"tosa-int"', "board.toml:3: [ethos_u] has no effect on a target whose backend is tosa"),
        ('"u55"', "u55", "board.toml: not valid TOML: Invalid value (at line 1"),
        ('extends = "u55"', "", "board.toml: a target needs `extends`"),
        ('"u55"', '"u55"\nrewrites = "no"', "board.toml:2: `rewrites`: Expected `bool`, got `str`"),
        ('"u55"', '"u55"\nformat = 2', "board.toml:2: format 2 is unknown"),
        ('"u55"', '"u55"\nrunner = "fpv"', 'board.toml:2: `runner` cannot be "fpv". Did you mean fvp?'),
        ("256 KiB", "lots", '"lots" is not a size'),
        ("[ethos_u]", '[ethos_u]\nvela_ini = "gone.ini"', "board.toml:4: `ethos_u.vela_ini`: there is no file"),
        ("[ethos_u]", '[ethos_u]\nextra_flags = ["--memory-mode=Sram_Only"]', "set `memory_mode` under [ethos_u]"),
    ],
)
def test_a_bad_target_file(space, old, new, message):
    space.write("targets/other.toml", 'extends = "board"')
    space.write("targets/board.toml", BOARD.replace(old, new))
    with pytest.raises(UsageError, match=re.escape(message)):
        load(space)
    assert load(space, "u85").name == "u85"
