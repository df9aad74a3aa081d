"""Each gets a message with the user's file and line, the other cases finish, and nothing of it is cached."""

import subprocess

import pytest
import torch
from support.space import TWO_CASES, Space

GOOD = '"good": Case(lambda x: x + 1, lambda: torch.ones(2))'


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:", "models/net.py:4: list: SyntaxError"),
        (
            "x = 1\nimport no_such_module",
            "models/net.py:5: list: ModuleNotFoundError: No module named 'no_such_module'",
        ),
        ("import sys\nsys.exit(0)", "models/net.py:5: list: SystemExit"),
        ("import os\nos._exit(0)", "exited with status 0 before it finished"),
        ("x = 1", "models/net.py: list: defines neither CASES nor ModelUnderTest"),
        ("ModelUnderTest = nn.ReLU()", "no ModelInputs"),
        ("CASES = {}", "CASES must be a dict"),
        ('CASES = {"a": nn.ReLU()}', "CASES maps names to Case objects, but has 'a': ReLU"),
        (
            'CASES = {"a": Case(nn.ReLU(), (), atoll=1)}',
            "net.py:4: list: a Case has no option `atoll`. Did you mean atol",
        ),
        ('CASES = {"a": Case(nn.ReLU(), (), on={"u55": Expect(delegates="1")})}', "net.py:4: list: bad expectation"),
        ('CASES = {"a": Case(nn.ReLU(), (), waive={"quantisation": "x"})}', "quantisation"),
        ('CASES = {"a": Case(nn.ReLU(), (), targets=["u56"])}', "models/net.py:4: no target matches u56. Did you mean"),
    ],
)
def test_a_model_file_that_cannot_be_listed(space, source, message):
    space.model(source)
    run = space.doit("test:tosa-fp", status=2)
    assert message in run.output
    assert run.result["verdict"] == "error"


def test_cases_that_crash_hang_or_do_not_export(space):
    space.model("def broken(:", "other")
    space.model(f"""
        import ctypes, time
        def segfault():
            ctypes.string_at(0)
        def hang():
            time.sleep(1000)
        def branches(x):
            return x if x.sum().item() > 0 else -x
        third_column = lambda x: x[:, 2]
        CASES = {{
            "segfault": Case(nn.ReLU(), segfault),
            "hang": Case(nn.ReLU(), hang),
            "branches": Case(branches, lambda: torch.ones(2)),
            "shape": Case(nn.Linear(3, 3), lambda: torch.ones(2)),
            "data": Case(nn.ReLU(), lambda: torch.ones(2), calibration=[torch.ones(2), torch.ones(3)]),
            {GOOD},
            "labels": Case(nn.ReLU(), lambda: torch.ones(2), held_out=[torch.ones(2)], labels=[]),
            "prepare": Case(nn.ReLU(), lambda: torch.ones(2), held_out="rows.csv", prepare=third_column),
        }}
    """)
    space.write("rows.csv", "x,y\n1,2")
    run = space.doit("test:tosa-fp", "--timeout", "12", status=2)
    messages = {case: result["message"] for case, result in run.by_case.items()}
    assert messages["segfault"].startswith("models/net.py:6: export: crashed with SIGSEGV")
    assert messages["hang"].startswith("models/net.py:8: export: timed out after 12 s")
    assert messages["branches"].startswith("models/net.py:10: export: ")
    assert messages["shape"].startswith("models/net.py:16: export: RuntimeError: addmm: mat1 and mat2")
    assert "sample 1 of the calibration data: its shape is [3], but the example's is [2]" in messages["data"]
    assert messages["labels"].startswith("models/net.py:19: export: `labels` is empty")
    assert messages["prepare"].startswith("models/net.py:11: export: rows.csv: `prepare` failed on float64[1, 2]")
    assert messages[None].startswith("models/other.py:4")
    assert run.verdicts["good"] == "pass"
    assert "Segmentation fault" in (space / run.by_case["segfault"]["log"]).read_text()
    assert space.doit("test:net:segfault:tosa-fp", status=2).ran == {"export"}


def test_a_pt2_that_is_damaged_or_has_no_inputs(space):
    (space / "models/cut.pt2").write_bytes(b"PK\x03\x04 cut short")
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(2),))
    program.example_inputs = None
    torch.export.save(program, space / "models/bare.pt2")
    output = space.doit("export", status=2).output
    assert "models/cut.pt2: list: cut.pt2 is not a .pt2 archive" in output
    assert "models/bare.pt2: export: it holds no example inputs" in output


@pytest.mark.parametrize(
    ("parent", "setting", "message"),
    [
        ("u55", '[ethos_u]\nextra_flags = ["--no-such-flag"]', "Vela refused delegate-0.tosa: unrecognized arguments"),
        ("u55", '[ethos_u]\nmemory_mode = "Nonsense"', "Nonsense"),
        ("vgf-fp", '[vgf]\nextra_flags = ["--no-such-flag"]', "the model converter refused"),
        ("tosa-fp", '[tosa]\nextensions = ["nonsense"]', "nonsense"),
    ],
)
def test_a_setting_that_only_the_tool_can_judge(warm_space, parent, setting, message):
    warm_space.model(f"CASES = {{{GOOD}}}")
    warm_space.write("targets/board.toml", f'extends = "{parent}"\n{setting}')
    said = warm_space.doit("lower:board", status=2).result["message"]
    assert message in said
    assert "targets/board.toml" in said


def test_names_and_messages_stay_text(space):
    space.model(
        r"""
        def shout():
            raise ValueError("\x1b[2J[bold]loud")
        CASES = {"../a b:é": Case(lambda x: x + 1, lambda: torch.ones(2)), "..": Case(nn.ReLU(), shout)}
        """,
        "my net",
    )
    run = space.doit("test:my net:tosa-fp", status=2)
    assert run.verdicts == {"+2E.+2Fa+20b+3A+C3+A9": "pass", "+2E.": "error"}
    assert r"\x1b[2J[bold]loud" in run.output
    assert {path.name for path in (space / "build").iterdir()} == {"my+20net", "last-run.json"}


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small disk takes root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("full", ["cache", "workspace"])
@pytest.mark.parametrize("room", [pytest.param(0, marks=pytest.mark.thorough), 40_000])
def test_a_full_disk(small_disk, tmp_path, full, room):
    places = {"cache": tmp_path / "cache", "workspace": tmp_path / "space"} | {full: small_disk / full}
    space = Space(places["workspace"], places["cache"])
    space.model(TWO_CASES)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "ballast").write_bytes(bytes(3_000_000))
    with (small_disk / "ballast").open("r+b") as ballast:
        ballast.truncate((small_disk / "ballast").stat().st_size - room)
    assert "the disk is full" in space.doit("test:u55", status=2).output
    (small_disk / "ballast").unlink()
    space.doit("test:u55")
    clean = space.copy(tmp_path / "clean", tmp_path / "clean cache")
    clean.doit("test:u55")
    assert space.built_files() == clean.built_files()
