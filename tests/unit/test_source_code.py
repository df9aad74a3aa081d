"""Which edits to a Python file count, for listing its cases and for exporting one."""

import pytest

from toolchain.spec.source_parsing import read_code

SOURCE = """import torch
from toolchain import Case
def make():
    return (torch.nn.ReLU()
        .eval())
CASES = {
    "a": Case(
        make,
        lambda: torch.ones(3),
        atol=0.1,
    )
}
"""
WITH_ALL = ("import Case", "import Case, Expect, Quantization")


def changed_views(*edits, source=SOURCE):
    edited = source
    for old, new in edits:
        assert old in edited
        edited = edited.replace(old, new)
    digests = {view: {read_code(text.encode(), view).digest for text in (source, edited)} for view in ("code", "model")}
    return {view for view, found in digests.items() if len(found) > 1}


@pytest.mark.parametrize(
    "edit", [("def make", "# Why.\n\n\ndef make"), ("ones(3)", "ones( 3 )"), ('"a"', "'a'"), ("\n", "\r\n")]
)
def test_comments_and_layout_count_for_nothing(edit):
    assert changed_views(edit) == set()


@pytest.mark.parametrize(
    "edits",
    [
        [("0.1", "-2 * 0.3")],
        [("        atol=0.1,\n", "")],
        [WITH_ALL, ("atol=0.1,", 'quantization=Quantization("16a8w", modules={torch.nn.ReLU: "float"}),')],
        [WITH_ALL, ("atol=0.1,", 'on={"u55": Expect(steps=2)},\n max_ram="1 MiB",')],
        [WITH_ALL, ("CASES", 'ModelQuantization = Quantization("16a8w")\nCASES')],
    ],
)
def test_settings_count_only_for_listing(edits):
    assert changed_views(*edits) == {"code"}


@pytest.mark.parametrize(
    "edit",
    [
        ("ones(3)", "ones(3.0)"),
        ("ones(3)", "ones(True)"),
        ("ReLU()\n        .eval", "ReLU().eval"),
        ("def make():", 'def make():\n    """A docstring can be read."""'),
        ("atol=0.1", "atol=torch.rand(1).item()"),
        ("atol=0.1", "seed=1"),
        ("atol=0.1", "max_top1_drop=1"),
        ("atol=0.1", "atol=(size := 4)"),
        ("CASES = {", "CASES = {{"),
    ],
)
def test_everything_else_counts(edit):
    assert changed_views(edit) == {"code", "model"}


@pytest.mark.parametrize(
    "line", ["Case = functools.partial(Case)", "from mine import *", "def Case(): 0", 'scale = CASES["a"].expect.atol']
)
def test_settings_count_where_other_code_may_read_them(line):
    assert changed_views(("0.1", "0.2"), source=SOURCE + line) == {"code", "model"}


def test_comments_count_in_a_file_that_reads_source_text():
    assert changed_views(("def make():", "def make():  # Why."), source=SOURCE + "inspect.getsource(make)")


def test_a_rank_finds_its_line_after_an_edit():
    before = read_code(SOURCE.encode(), "model")
    after = read_code(f"# One.\n# Two.\n{SOURCE}".replace("make,", "make,\n\n").encode(), "model")
    assert [after.line_at(before.rank_of(line)) for line in (4, 5, 8, 9)] == [6, 7, 10, 13]
