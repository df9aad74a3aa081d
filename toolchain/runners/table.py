"""Every runner. A backend's first is its default."""

from toolchain.runners import Runner, fvp, simulator, tosa_reference, vulkan

RUNNERS = {runner.name: runner for runner in (tosa_reference.RUNNER, simulator.RUNNER, fvp.RUNNER, vulkan.RUNNER)}


def runners_of(backend: str | None) -> dict[str, Runner]:
    return {name: runner for name, runner in RUNNERS.items() if runner.backend == backend}


def default_runner(backend: str | None) -> Runner:
    return next(iter(runners_of(backend).values()))
