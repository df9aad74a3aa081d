"""The files of a bundle, from its templates."""

import json
from typing import Any

from toolchain.config.templating import Templates
from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.job import Job
from toolchain.firmware import c_text
from toolchain.spec.bundle import TEMPLATE_PREFIX, Bundle, Program
from toolchain.spec.result import Result

_MANIFEST = "manifest.json.j2"


class Rendering:
    def __init__(self, job: Job, bundle: Bundle, program: Program, result: Result) -> None:
        self._job, self._program, name = job, program, bundle.name
        self._context: dict[str, Any] = {"name": name, "NAME": name.upper(), "bundle": bundle, "program": program}
        self._context["result"] = result

    def bundle(self) -> dict[str, bytes]:
        program = self._program
        files = {program.file: program.pte}
        for side, ports in (("input", program.inputs), ("output", program.outputs)):
            files |= {f"golden_{side}_{number}.bin": port.golden for number, port in enumerate(ports)}
        return self.added_to(files, TEMPLATE_PREFIX, "bundle")

    def given(self, prefix: str) -> dict[str, bytes]:
        inputs = self._job.inputs.items()
        return {name.removeprefix(prefix): path.read_bytes() for name, path in inputs if name.startswith(prefix)}

    def added_to(self, files: dict[str, bytes], prefix: str, folder: str) -> dict[str, bytes]:
        sources, files = self.given(prefix), dict(files)
        templates = Templates(f"templates/{folder}/", sources, {**c_text.FILTERS, "json": json.dumps})
        # The program gets the one of these that suits it.
        suffix = self._program.infer_suffix
        unsuited = {f"NAME_infer.{other}.j2" for other in ("c", "cpp", "h") if not suffix or other not in (suffix, "h")}
        # The manifest comes last, since it holds the hashes of the others.
        for template in sorted(sources.keys() - unsuited, key=lambda template: (template == _MANIFEST, template)):
            if template.endswith(".j2") and template[0] != "_" and "/" not in template.removeprefix("zephyr/"):
                hashes = {file: digest_bytes(data) for file, data in sorted(files.items())}
                file = template.removesuffix(".j2").replace("NAME", self._context["name"], 1)
                files[file] = templates.render(template, self._context | {"hashes": hashes})
        return files
