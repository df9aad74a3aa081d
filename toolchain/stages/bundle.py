"""bundle: a program that passed to a folder for a firmware project, and any other to nothing."""

import json

from toolchain.config.templating import Templates
from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.job import Job
from toolchain.spec.bundle import TEMPLATE_PREFIX, Bundle
from toolchain.spec.result import VERDICT_FILE, Result
from toolchain.stages.firmware import c_text
from toolchain.stages.firmware.program import describe, unknown_kernels

_MANIFEST = "manifest.json.j2"


def run(job: Job) -> None:
    bundle, result = job.params(Bundle), job.read_json(VERDICT_FILE, Result)
    if result.verdict != "pass":
        job.write_json("notes.json", [])
        return
    program = describe(job, bundle.compile, result)
    name = bundle.name
    sources = {
        template.removeprefix(TEMPLATE_PREFIX): path.read_bytes()
        for template, path in job.inputs.items()
        if template.startswith(TEMPLATE_PREFIX)
    }
    templates = Templates("templates/bundle/", sources, {**c_text.FILTERS, "json": json.dumps})
    context = {"name": name, "NAME": name.upper(), "bundle": bundle, "program": program, "result": result}

    files = {"model.pte": program.pte}
    for side, ports in (("input", program.inputs), ("output", program.outputs)):
        files |= {f"golden_{side}_{number}.bin": port.golden for number, port in enumerate(ports)}
    # The manifest comes last, since it holds the hashes of the others.
    for template in sorted(sources, key=lambda template: (template == _MANIFEST, template)):
        if template.endswith(".j2") and template[0] != "_" and "/" not in template:
            hashes = {file: digest_bytes(data) for file, data in sorted(files.items())}
            file = template.removesuffix(".j2").replace("NAME", name, 1)
            files[file] = templates.render(template, context | {"hashes": hashes})
    for file, data in files.items():
        job.write(file, data)

    notes = [f"ExecuTorch has no kernel {one}; your firmware must register its own" for one in unknown_kernels(program)]
    if "TOSABackend" in program.backends:
        notes.append("ExecuTorch's runtime has no TOSA backend; for a board, bundle an Ethos-U or VGF target")
    job.write_json("notes.json", notes)
