"""What the generated pytest files call. They build through the same cache and fork server as doit does."""

import os

import pytest

from toolchain.config.workspace import Workspace
from toolchain.goals.context import Options, open_context
from toolchain.goals.main import run_goals
from toolchain.goals.test import Test
from toolchain.goals.wrappers import tests_of
from toolchain.plan.selection import Selector
from toolchain.spec.errors import UserError
from toolchain.spec.params import tests_digest


def assert_passes(workspace: str | os.PathLike[str], model: str, case: str, target: str) -> None:
    """Builds and checks one case on one target, and ends the running test as its verdict says."""
    __tracebackhide__ = True
    name = f"test:{model}:{case}:{target}"
    try:
        context = open_context(Workspace(workspace), Options(jobs=1, use_cluster=False))
        goal = Test(Selector(name, "test", (model, case, target)), context)
    except UserError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    run_goals([goal], context)
    results = list(goal.results())
    if len(results) != 1:
        pytest.fail(f"{name} has {len(results)} results; name exactly one case and one target", pytrace=False)
    result = results[0]
    if result.fails_the_run(strict=False):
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
        current = tests_of(model, open_context(Workspace(workspace)))
    except UserError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    # A model that no longer imports has no cases; its tests will say why.
    if current and tests_digest(current) != tests:
        pytest.fail(f"the cases or targets of {model} have changed; run `doit wrappers`", pytrace=False)
