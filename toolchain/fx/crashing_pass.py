"""Tells the engine which of Arm's passes a stage crashed in."""

import contextlib
from collections.abc import Iterator

from toolchain.engine.job import Job
from toolchain.internals.arm_passes import pass_that_raised


@contextlib.contextmanager
def naming_the_pass(job: Job) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        job.bad_pass = pass_that_raised(error)
        raise
