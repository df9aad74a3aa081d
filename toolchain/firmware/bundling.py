"""Writes a bundle as the outputs of a stage, after its self-check on QEMU if that was asked for."""

from collections.abc import Sequence

from toolchain.engine.graph.task import nested
from toolchain.engine.job import Job
from toolchain.firmware.rendering import Rendering
from toolchain.firmware.self_check import link_and_check
from toolchain.spec.bundle import DRIVER_PREFIX, FIRMWARE_PREFIX, Bundle, Bundled, Program
from toolchain.spec.result import Result


def write_bundle(job: Job, program: Program, payloads: Sequence[bytes], result: Result, notes: list[str]) -> None:
    bundle, sizes = job.params(Bundle), None
    rendering = Rendering(job, bundle, program, result)
    files = rendering.bundle()
    if bundle.firmware_tools:
        sources = rendering.added_to(files, FIRMWARE_PREFIX, "firmware")
        driver = rendering.given(DRIVER_PREFIX)
        files["firmware.elf"], sizes = link_and_check(bundle, program, payloads, sources, driver, job.timeout)
    for file, data in files.items():
        job.write(nested(file), data)
    job.write_json("bundle.json", Bundled(notes, sizes))
