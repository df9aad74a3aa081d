"""Drives a workspace as a user does: by writing files and running doit."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from toolchain.cli.init import write_workspace

REPOSITORY = Path(__file__).parents[2]
SHARED = REPOSITORY.parent / "shared"
IMPORTS = "import torch\nfrom torch import nn\nfrom toolchain import Case, Expect, ExpectedFailure, depends_on\n"
"""Three lines, so a model's own text starts on line 4."""

TWO_CASES = """
CASES = {
    "conv": Case(lambda: nn.Conv2d(2, 3, 3), lambda: torch.randn(1, 2, 6, 6)),
    "add": Case(lambda x: x + 1.5, lambda: torch.randn(8)),
}
"""


def needs(*programs):
    """Skips a test where a program is missing, but never in CI, which installs them all."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    missing = [program for program in programs if not shutil.which(program, path=path)]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"needs {', '.join(missing)}")


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@dataclass
class Run:
    status: int
    output: str
    report: dict | None

    def actions(self, outcome):
        return [action for action in self.report["actions"] if action["outcome"] == outcome]

    @property
    def ran(self):
        """The stages that were executed."""
        return {action["stage"] for action in self.actions("ran") + self.actions("failed")}

    @property
    def result(self):
        (only,) = self.report["results"]
        return only

    @property
    def by_case(self):
        return {result["case"]: result for result in self.report["results"]}

    @property
    def verdicts(self):
        return {case: result["verdict"] for case, result in self.by_case.items()}


class Space:
    def __init__(self, root, cache):
        self.root, self.cache = root, cache
        self.python = sys.executable
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("LOWERIT_")}
        self.environment["LOWERIT_CACHE"] = str(cache)
        self.environment["SOURCE_DATE_EPOCH"] = "1700000000"
        if not root.exists():
            write_workspace(root)
            (root / "models/example.py").unlink()
            (root / "targets/my-board.toml").unlink()

    def __truediv__(self, name):
        return self.root / name

    def write(self, name, text):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def model(self, text, name="net"):
        self.write(f"models/{name}.py", IMPORTS + textwrap.dedent(text).lstrip("\n"))

    def edit(self, name, old, new):
        text = (self / name).read_text()
        assert old in text
        (self / name).write_text(text.replace(old, new))

    def copy(self, root, cache=None):
        shutil.copytree(self.root, root, ignore=shutil.ignore_patterns("build"))
        return Space(root, cache or self.cache)

    def start(self, *words, python_options=(), **variables):
        return subprocess.Popen(
            [self.python, "-P", *python_options, "-m", "doit", *words],
            cwd=self.root,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def doit(self, *words, status=0, **options):
        process = self.start(*words, **options)
        output, _ = process.communicate(timeout=900)
        assert status is None or process.returncode == status, output
        assert "Traceback" not in output, output
        report = self / "build/last-run.json"
        return Run(process.returncode, output, json.loads(report.read_text()) if report.exists() else None)

    def built_files(self):
        """Without logs and stamps, which tell the history."""
        return {
            str(path.relative_to(self.root)): path.read_bytes()
            for path in (self / "build").rglob("*")
            if path.is_file()
            and path.name[0] != "."
            and path.name not in ("last-run.json", "trace.json")
            and (path.suffix != ".log" or path.name == "run.log")
        }
