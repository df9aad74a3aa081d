"""lowerit works away from its checkout. The new environment borrows this one's torch and ExecuTorch."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from support.space import REPOSITORY, Space, call

from toolchain.cli.init import write_workspace
from toolchain.spec.errors import UsageError

UV = Path(sys.executable).with_name("uv")


def as_wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=REPOSITORY)
    return next(folder.glob("*.whl"))


def as_git_url(folder):
    for name in ("toolchain", "targets", "templates", "pyproject.toml", "README.md", ".gitignore"):
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, folder / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all"],
    ):
        call("git", *words, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, pytest.param(as_git_url, marks=pytest.mark.thorough)])
def test_init_and_then_test_u55(tmp_path, package):
    environment = tmp_path / "environment"
    python = environment / "bin/python"
    (tmp_path / "package").mkdir()
    call(sys.executable, "-m", "venv", "--without-pip", environment)
    next(environment.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--offline", "--no-deps", "--no-build-isolation", "--no-cache", "--python", python]
    call(UV, "pip", "install", *options, package(tmp_path / "package"))

    call(environment / "bin/lowerit", "init", tmp_path / "new space")
    space = Space(tmp_path / "new space", tmp_path / "cache")
    space.python = python
    try:
        results = space.doit("test:u55", "bundle:my-board", "wrappers").report["results"]
    finally:
        space.doit("shutdown")
    assert [(result["verdict"], result["ran_on"]) for result in results] == [("pass", "ethos-u-simulator")] * 2
    call(python, "-c", f"import toolchain; assert toolchain.__file__.startswith({str(environment)!r})", cwd=space.root)


def test_init_never_overwrites(tmp_path):
    (tmp_path / "dodo.py").write_text("mine")
    assert write_workspace(tmp_path) == [str(tmp_path / "dodo.py")]
    assert (tmp_path / "dodo.py").read_text() == "mine"
    (tmp_path / "doit.cfg").write_text("[GLOBAL]\n")
    with pytest.raises(UsageError, match="add these lines"):
        write_workspace(tmp_path)
