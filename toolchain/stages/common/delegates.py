"""The files that hold one delegate each."""

from toolchain.engine.job import Job


def delegate_files(job: Job, suffix: str) -> list[bytes]:
    count = sum(name.endswith(suffix) for name in job.inputs)
    return [job.inputs[f"delegate-{number}{suffix}"].read_bytes() for number in range(count)]
