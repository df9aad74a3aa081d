"""bundle: a program that may be shipped to a folder for a firmware project, and any other to nothing."""

import json
from typing import Any

from toolchain.config.templating import Templates
from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.job import Job
from toolchain.firmware import c_text
from toolchain.firmware.program import describe, unknown_kernels
from toolchain.firmware.self_check import link_and_check
from toolchain.spec.bundle import FIRMWARE_PREFIX, TEMPLATE_PREFIX, Bundle, Bundled
from toolchain.spec.result import VERDICT_FILE, Result

_MANIFEST = "manifest.json.j2"


def run(job: Job) -> None:
    bundle, result = job.params(Bundle), job.read_json(VERDICT_FILE, Result)
    if not result.may_be_shipped:
        job.write_json("bundle.json", Bundled())
        return
    program = describe(job, bundle.compile, result)
    context = {"name": bundle.name, "NAME": bundle.name.upper(), "bundle": bundle, "program": program, "result": result}
    files = {"model.pte": program.pte}
    for side, ports in (("input", program.inputs), ("output", program.outputs)):
        files |= {f"golden_{side}_{number}.bin": port.golden for number, port in enumerate(ports)}
    files = _with_rendered(files, job, TEMPLATE_PREFIX, "bundle", context)
    sizes = None
    if bundle.firmware_tools:
        sources = _with_rendered(files, job, FIRMWARE_PREFIX, "firmware", context)
        files["firmware.elf"], sizes = link_and_check(bundle, program, sources, job.timeout)
    for file, data in files.items():
        job.write(file, data)

    missing = unknown_kernels(program)
    notes = [f"ExecuTorch has no kernel {kernel}; your firmware must register its own" for kernel in missing]
    if "TOSABackend" in program.backends:
        notes.append("ExecuTorch's runtime has no TOSA backend; for a board, bundle an Ethos-U or VGF target")
    job.write_json("bundle.json", Bundled(notes, sizes))


def _with_rendered(
    files: dict[str, bytes], job: Job, prefix: str, folder: str, context: dict[str, Any]
) -> dict[str, bytes]:
    sources = {
        name.removeprefix(prefix): path.read_bytes() for name, path in job.inputs.items() if name.startswith(prefix)
    }
    templates = Templates(f"templates/{folder}/", sources, {**c_text.FILTERS, "json": json.dumps})
    # The program gets the one of these that suits it.
    unsuited = "NAME_infer.cpp.j2" if context["program"].driver_call else "NAME_infer.c.j2"
    files = dict(files)
    # The manifest comes last, since it holds the hashes of the others.
    for template in sorted(sources.keys() - {unsuited}, key=lambda template: (template == _MANIFEST, template)):
        if template.endswith(".j2") and template[0] != "_" and "/" not in template:
            hashes = {file: digest_bytes(data) for file, data in sorted(files.items())}
            file = template.removesuffix(".j2").replace("NAME", context["name"], 1)
            files[file] = templates.render(template, context | {"hashes": hashes})
    return files
