"""wrappers: a model's cases to a pytest file."""

import re

from toolchain.config.templating import Templates
from toolchain.engine.job import Job
from toolchain.spec.names import unescape
from toolchain.spec.params import Wrapper, tests_digest

_TEMPLATE = "test_model.py.j2"


def run(job: Job) -> None:
    wrapper = job.params(Wrapper)
    names: set[str] = set()
    tests = [
        {
            "function": _unique(f"test_{_identifier(test.case)}__{_identifier(test.target)}", names),
            "case": test.case,
            "target": test.target,
        }
        for test in wrapper.tests
    ]
    sources = {_TEMPLATE: job.inputs["template"].read_bytes()}
    templates = Templates("templates/", sources, {"literal": _literal}, lstrip_blocks=False)
    context = {"model": wrapper.model, "path": wrapper.path, "tests": tests, "digest": tests_digest(wrapper.tests)}
    job.write(wrapper.file, templates.render(_TEMPLATE, context))


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", unescape(name))


def _unique(name: str, taken: set[str]) -> str:
    """Python would let a second function of one name silently replace the first."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _literal(text: str) -> str:
    escaped = text.encode("unicode_escape").decode().replace('"', '\\"')
    return f'"{escaped}"'
