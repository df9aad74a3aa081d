"""A pytest plugin that runs the tests named in wanted.txt, and appends how each ended to upstream.jsonl.

It also notes the digest of each .pte, to compare with ours. With --speedups it borrows our patches to torch, which
halves its time; its digests would then prove nothing about those patches, so it notes none.
"""

import functools
import gc
import hashlib
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
import torch
from executorch.backends.arm.test.tester.arm_tester import ToEdgeTransformAndLower, ToExecutorch
from torchao.quantization.pt2e import HistogramObserver

from toolchain.internals.speedups.passes import faster_passes

_digests: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--speedups", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    run = ToExecutorch.run

    def run_and_note(stage: Any, *args: Any, **kwargs: Any) -> None:
        run(stage, *args, **kwargs)
        _digests.append(hashlib.sha256(stage.artifact.buffer).hexdigest())

    if config.getoption("speedups"):
        ToEdgeTransformAndLower.run = faster_passes()(ToEdgeTransformAndLower.run)
        HistogramObserver.calculate_qparams = faster_passes()(HistogramObserver.calculate_qparams)
    else:
        ToExecutorch.run = run_and_note
    # This only imports operators; without the cache the suite takes a third longer.
    torch._export.utils._materialize_cpp_cia_ops = functools.cache(torch._export.utils._materialize_cpp_cia_ops)
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    wanted = set(Path("wanted.txt").read_text().splitlines())
    items[:] = [item for item in items if item.nodeid in wanted]
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "call":
        error = call.excinfo
        frames = {entry.name for entry in error.traceback} if error else set()
        outcome = "pass" if error is None else "fail"
        if error and (error.errisinstance(pytest.skip.Exception) or _lacks_a_runner(error, frames)):
            outcome = "not executed"
        line = {"test": item.nodeid, "outcome": outcome, "error": error and error.exconly()[:300], "pte": _digests[-1:]}
        with Path("upstream.jsonl").open("a") as file:
            file.write(json.dumps(line) + "\n")
        _digests.clear()
    return report


def _lacks_a_runner(error: pytest.ExceptionInfo[BaseException], frames: set[str]) -> bool:
    return error.errisinstance(FileNotFoundError) and "run_artifact" in frames
