import random
import re

import pytest

from toolchain.config.workspace import Workspace
from toolchain.goals.verbs import for_file, parse
from toolchain.plan.selection import select
from toolchain.spec.errors import UsageError
from toolchain.spec.listing import ListedCase, Listing
from toolchain.spec.names import escape, unescape

LISTINGS = {
    "div": Listing(cases=(ListedCase("rank1", targets=("u55", "u85")), ListedCase("rank4", targets=("u55*",)))),
    "pool": Listing(cases=(ListedCase("u85", targets=("tosa-fp",)), ListedCase("k+5B3+5D", targets=("u55",)))),
    "big": Listing(slow=True, cases=(ListedCase("default", targets=("u55",)),)),
    "u65": Listing(cases=(ListedCase("default", targets=("u65",)),)),
}


@pytest.fixture
def picked(space):
    for name in (*LISTINGS, "_helper"):
        space.write(f"models/{name}.py", "")
    space.write("targets/board.toml", 'extends = "u85"')

    def picked(text):
        selection = select(parse(text), Workspace(space.root), lambda names: {name: LISTINGS[name] for name in names})
        return " ".join(f"{pick.model}:{pick.case.name}:{pick.target.name}" for pick in selection.picks)

    return picked


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("test:u55", "div:rank1:u55 div:rank4:u55 pool:k+5B3+5D:u55"),
        ("test:board", "div:rank1:board"),
        ("test:div:u85", "div:rank1:u85"),
        ("test:div:rank1", "div:rank1:board div:rank1:u55 div:rank1:u85"),
        ("test:div:rank4*:u55*", "div:rank4:u55 div:rank4:u55-a16w8"),
        ("test:pool:u85:*", "pool:u85:tosa-fp"),
        ("test:pool:k[3]", "pool:k+5B3+5D:u55"),
        ("test:big", "big:default:u55"),
        ("test:::u65", "u65:default:u65"),
    ],
)
def test_what_a_selector_selects(picked, selector, expected):
    assert picked(selector) == expected


def test_a_slow_model_is_left_out_unless_it_is_named(picked):
    assert "div" in picked("test")
    assert "big" not in picked("test") + picked("test:*") + picked("test:*i*:*:*")


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("test:dvi", "no model or target matches dvi. Did you mean div?"),
        ("test:div:rank2", "no case of div matches rank2. Did you mean rank"),
        ("test:div:rank?", "no case of div matches"),
        ("test:div:rank1:u86", "no target matches u86. Did you mean u85"),
        ("test:div:vgf-fp", "no selected case has the target vgf-fp"),
        ("test:nothing*", "no model or target matches"),
        ("test:_helper", "no model or target matches"),
        ("test:bi*", "only slow models match"),
        ("test:pool:u85", "matches both the case u85 and the target u85; write 'test:pool:u85:*' or 'test:pool:*:u85'"),
        ("test:u65", "matches both the model u65 and the target u65; write 'test:u65:*:*' or 'test:*:*:u65'"),
        ("test:a:b:c:d", "VERB[:MODEL][:CASE][:TARGET]"),
    ],
)
def test_a_selector_that_selects_nothing_is_an_error(picked, selector, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        picked(selector)


def test_escaping_is_safe_and_reversible():
    draw = random.Random(0)
    for _ in range(5000):
        name = "".join(draw.choices("aZ09AF+.-_/: *=é\n", k=draw.randint(1, 6)))
        assert re.fullmatch(r"[A-Za-z0-9_+-][A-Za-z0-9_.+-]*", escape(name))
        assert unescape(escape(name)) == name
    assert escape("padding+input") == "padding+input"


def test_a_built_file_stands_for_the_selector_that_builds_it():
    assert for_file("build/div/ones/u55/model.pte") == "lower:div:ones:u55"
    assert for_file("build/div/ones/exported.pt2") == "export:div:ones:*"
    for name, verb in (
        ("verdict.json", "test"),
        ("result.json", "test"),
        ("run.log", "execute"),
        ("delegate-1.tosa", "lower"),
    ):
        assert for_file(f"build/div/ones/u55/{name}") == f"{verb}:div:ones:u55"
    assert for_file("build/div/ones/u55/diagnosis.json") == "diagnose:div:ones:u55"
    assert for_file("build/div/ones/u55/bundle/model.pte") == "bundle:div:ones:u55"
    assert for_file("build/div/ones/rewritten.pt2") == "_rewrite:div:ones:*"
    assert for_file("build/div/ones/_sweep/plot.svg") == "sweep:div:ones:*"
    assert for_file("build/div/cases.json") == "_list:div:*:*"
    assert for_file("build/_report/index.html") == "report"
    assert for_file("build/notes.txt") is for_file("src/a/b.c") is None
