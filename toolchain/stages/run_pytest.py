"""pytest: one of ExecuTorch's tests that our stages cannot express, run by pytest itself."""

from pathlib import Path

from toolchain.engine.job import Job
from toolchain.frontends.arm_tests.under_pytest import run_under_pytest
from toolchain.spec.arm_test import RunTest


def run(job: Job) -> None:
    params = job.params(RunTest)
    result = run_under_pytest(Path(params.path).absolute(), params.test, params.seed)
    job.cacheable = result.verdict != "not-run"
    job.write_json("pytest.json", result)
