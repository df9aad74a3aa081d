import subprocess
import sys
from xml.etree import ElementTree

import pytest

CASES = r'''
def add(**expect):
    return Case(lambda x: x + 1, lambda: torch.ones(2), targets="tosa-fp", **expect)

CASES = {
    "a-b": add(),
    "a.b": add(delegates=9),
    '"""\n': add(skip="not today"),
    "known": add(delegates=9, fails=ExpectedFailure("nine", blame="placement")),
}
'''


@pytest.fixture
def space(space):
    space.model(CASES, 'a "net".v2')
    assert space.doit("wrappers").ran == {"list", "wrappers"}
    return space


def run_pytest(space, *words):
    command = [sys.executable, "-m", "pytest", "build/_wrappers", "--junitxml=report.xml", *words]
    output = subprocess.run(command, cwd=space.root, env=space.environment, capture_output=True, text=True).stdout
    cases = ElementTree.parse(space / "report.xml").iter("testcase")
    return output, {case.get("name"): "".join(part.tag for part in case) or "passed" for case in cases}


def test_each_case_and_target_is_a_test_that_shares_the_cache(space):
    output, outcomes = run_pytest(space, "-n", "2")
    assert outcomes == {
        "test_a_b__tosa_fp": "passed",
        "test_a_b__tosa_fp_": "failure",
        "test____tosa_fp": "skipped",
        "test_known__tosa_fp": "skipped",
    }
    assert "expected 9 delegates" in output
    assert "1 xfailed" in output
    assert space.doit("test", "wrappers", status=1).ran == set()
    assert list(run_pytest(space, "-k", "known")[1]) == ["test_known__tosa_fp"]


def test_a_wrapper_that_lacks_a_new_case_does_not_pass(space):
    space.edit('models/a "net".v2.py', "CASES = {", 'CASES = {"new": add(),')
    output, outcomes = run_pytest(space)
    assert "passed" not in outcomes.values()
    assert "run `doit wrappers`" in output


def test_a_workspaces_own_template_comes_first(space):
    space.write("templates/test_model.py.j2", "COUNT = {{ tests | length }}")
    assert space.doit("wrappers").ran == {"wrappers"}
    assert [path.read_text() for path in space.root.glob("build/_wrappers/*.py")] == ["COUNT = 4"]
    space.write("templates/test_model.py.j2", "fine\n{% for %}")
    assert "templates/test_model.py.j2:2" in space.doit("wrappers", status=2).output
    assert not list(space.root.glob("build/_wrappers/*.py"))
