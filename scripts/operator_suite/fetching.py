"""Downloads Arm's operator tests. The 1.5.1 wheel is the last that holds them all."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from toolchain.cli.init import write_workspace

WHEEL = "executorch==1.5.1"
# Where they lie in ExecuTorch's checkout: one of them finds its helper by that path.
TESTS = "backends/arm/test/ops"
_WANTED = (f"executorch/{TESTS}/test_*.py", "executorch/backends/arm/test/_custom_vgf_test_utils.py")


def fetch(folder: Path) -> None:
    make_empty_workspace(folder, TESTS)
    (folder / "lowerit.toml").write_text(f'model_folders = ["{TESTS}"]\n')
    with tempfile.TemporaryDirectory() as downloads:
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", downloads, WHEEL], check=True)
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            paths = [path for path in map(PurePosixPath, wheel.namelist()) if any(map(path.match, _WANTED))]
            for path in paths:
                (folder / path.relative_to("executorch")).write_bytes(wheel.read(str(path)))
    print(f"The tests are in {folder / TESTS}")


def make_empty_workspace(folder: Path, tests: str) -> None:
    """With the installed harness's conftest.py, which plain pytest needs beside the tests."""
    write_workspace(folder)
    (folder / "models/example.py").unlink()
    (folder / "targets/my-board.toml").unlink()
    package = importlib.util.find_spec("executorch")
    assert package is not None and package.submodule_search_locations is not None
    home = next(iter(package.submodule_search_locations))
    (folder / tests).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(f"{home}/backends/arm/test/conftest.py", folder / tests / "conftest.py")
