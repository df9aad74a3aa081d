"""wrappers: a model's cases to a pytest file."""

import re

import jinja2

from toolchain.engine.job import Job
from toolchain.spec.errors import UserError
from toolchain.spec.names import unescape
from toolchain.spec.recipe import Wrapper, tests_digest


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
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True)
    environment.filters["literal"] = _literal
    try:
        template = environment.from_string(job.inputs["template"].read_text(encoding="utf-8-sig"))
        source = template.render(
            model=wrapper.model, path=wrapper.path, tests=tests, digest=tests_digest(wrapper.tests)
        )
    except jinja2.TemplateError as error:
        line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise UserError(f"templates/test_model.py.j2{line}: {error.message}") from None
    job.write(wrapper.file, source.encode())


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
