"""Runs one test with pytest in this process, and turns its reports into a result."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from executorch.backends.arm.test import conftest

from toolchain.frontends.arm_tests.collection import MISSING_TOOL_MARKS
from toolchain.internals.arm_passes import pass_that_raised
from toolchain.spec.errors import BadPass, UserError
from toolchain.spec.result import Result
from toolchain.verdicts import of_pytest

# The workspace's own settings for pytest are for its own tests, and rewriting asserts would write beside the file.
_OPTIONS = ("-q", "--capture=no", "--config-file", os.devnull, "--disable-plugin-autoload", "-p", "no:cacheprovider")
_NO_TOOL = {mark.kwargs.get("reason") for mark in MISSING_TOOL_MARKS}


class _Reports:
    def __init__(self, path: Path, test: str) -> None:
        self._path, self._test = path, test
        self.reports: list[pytest.TestReport] = []
        self.bad_pass: BadPass | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool:
        """pytest would look at each file beside the test's folders, and the result would depend on them all."""
        return not self._path.is_relative_to(collection_path)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """An id may hold any text, which pytest's command line would misread."""
        items[:] = [item for item in items if item.nodeid.partition("::")[2] == self._test]

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo:
            self.bad_pass = self.bad_pass or pass_that_raised(call.excinfo.value)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)


def run_under_pytest(path: Path, test: str, seed: int) -> Result:
    os.environ["TEST_SEED"] = str(seed)
    sys.dont_write_bytecode = True
    seen = _Reports(path, test)
    plugins: list[object] = [seen]
    configured = [folder for folder in path.parents if (folder / "conftest.py").exists()]
    if not configured:
        plugins.append(sys.modules.setdefault("conftest", conftest))
    # pytest would list the temporary folders of its earlier runs, and the result would depend on them.
    with tempfile.TemporaryDirectory() as folder:
        top = [path.parent, *configured][-1]
        places = (f"--rootdir={path.parent}", f"--confcutdir={top}", f"--basetemp={folder}/pytest")
        pytest.main([*_OPTIONS, *places, str(path)], plugins)
    if not seen.reports:
        raise UserError(f"pytest did not collect {test}")
    return _result(next((report for report in seen.reports if not report.passed), seen.reports[0]), seen.bad_pass)


def _result(report: pytest.TestReport, bad_pass: BadPass | None) -> Result:
    if report.passed:
        return of_pytest("passed")
    if report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        message = (crash.message if crash else report.longreprtext).strip().partition("\n")[0]
        return of_pytest("failed", message, bad_pass)
    is_xfail = hasattr(report, "wasxfail")
    reason = report.wasxfail if is_xfail else str(report.longrepr[2]).removeprefix("Skipped: ")  # type: ignore[index]
    return of_pytest("lacks a tool" if reason in _NO_TOOL else "xfailed" if is_xfail else "skipped", reason)
