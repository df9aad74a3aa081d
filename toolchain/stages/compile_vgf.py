"""compile, for VGF: each delegate's TOSA to a Vulkan graph, by the ML SDK's model converter."""

import re

from executorch.backends.arm.vgf.backend import vgf_compile

from toolchain.engine.job import Job
from toolchain.spec.errors import UserError
from toolchain.spec.params import Compile
from toolchain.spec.stage_reports import Compiled


def run(job: Job) -> None:
    flags = list(job.params(Compile).flags)
    for number, tosa in enumerate(job.read_numbered("delegate-N.tosa")):
        try:
            job.write(f"delegate-{number}.vgf", vgf_compile(tosa, flags))
        except RuntimeError as error:
            complaint = re.search(r"Stderr:\s*(.*)", str(error))
            cause = complaint.group(1) if complaint else error
            raise UserError(f"the model converter refused delegate-{number}.tosa: {cause}") from error
    job.write_json("compile.json", Compiled())
