"""Every runner. A backend's first is its default."""

import functools

from toolchain.runners import Runner, board, fvp, qemu, simulator, tosa_reference, vulkan

RUNNERS = {package.RUNNER.name: package.RUNNER for package in (tosa_reference, simulator, fvp, qemu, board, vulkan)}


@functools.cache
def runners_of(backend: str | None) -> dict[str, Runner]:
    return {name: runner for name, runner in RUNNERS.items() if runner.backend == backend}


def default_runner(backend: str | None) -> Runner:
    return next(iter(runners_of(backend).values()))
