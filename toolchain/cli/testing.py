"""What the generated pytest files call. They build through the same cache and fork server as doit does."""

import os

import pytest

from toolchain.config.workspace import Workspace
from toolchain.plan.results import fails_the_run, results_of
from toolchain.plan.selector import Selector
from toolchain.plan.session import Options, Session
from toolchain.spec.errors import UserError
from toolchain.spec.params import tests_digest


def assert_passes(workspace: str | os.PathLike[str], model: str, case: str, target: str) -> None:
    """Builds and checks one case on one target, and ends the running test as its verdict says."""
    __tracebackhide__ = True
    name = f"test:{model}:{case}:{target}"
    try:
        session = Session(Workspace(workspace), Options())
        goal = session.plan(Selector(name, "test", (model, case, target)))
    except UserError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    for step in goal.steps:
        session.builder.build(step)
    for step in session.diagnoses(goal):
        session.builder.build(step)
    results = results_of(goal, session)
    if len(results) != 1:
        pytest.fail(f"{name} has {len(results)} results; name exactly one case and one target", pytrace=False)
    result = results[0]
    if fails_the_run(result, names_target=False, strict=False):
        blame = f", blame {result.blame}" if result.blame else ""
        log = f"\nlog: {result.log}" if result.log else ""
        pytest.fail(f"{result.verdict}{blame}: {result.message}{log}\nrepeat: doit {name}", pytrace=False)
    if result.verdict == "expected-failure":
        pytest.xfail(result.message)
    if result.verdict != "pass":
        pytest.skip(f"{result.verdict}: {result.message}")


def assert_wrapper_is_current(workspace: str | os.PathLike[str], model: str, tests: str) -> None:
    """Fails if the model has gained or lost a case or a target since its wrapper, with the digest `tests`, was made."""
    __tracebackhide__ = True
    try:
        session = Session(Workspace(workspace), Options())
        current = session.tests_of(model)
    except UserError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    # A model that no longer imports has no cases; its tests will say why.
    if current and tests_digest(current) != tests:
        pytest.fail(f"the cases or targets of {model} have changed; run `doit wrappers`", pytrace=False)
