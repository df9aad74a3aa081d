"""The compile stage reports what it has proved wrong, and what it has not examined, of the very bytes that it ships."""

import msgspec
import pytest
from test_npu_hazards import SMALL_U55, U55, U65, convolution, graph_of, one_table_around_a_transpose, sliced_product
from test_npu_search import miscompiled

from toolchain import ethosu
from toolchain.engine.job import Job
from toolchain.ethosu import find_hazards
from toolchain.spec.params import Compile, Dialect, RuleChoice
from toolchain.spec.stage_reports import Compiled
from toolchain.stages import compile_vela
from toolchain.vela import search


@pytest.fixture
def compile_stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(graphs, accelerator, workarounds):
        """The stage's report, and the hazards of each delegate that it wrote."""
        inputs = {f"delegate-{number}.tosa": f"{number}.tosa" for number in range(len(graphs))}
        for path, tosa in zip(inputs.values(), graphs, strict=True):
            (tmp_path / path).write_bytes(tosa)
        params = Compile(Dialect("ethos-u", "TOSA-1.0+INT"), accelerator=accelerator, choice=RuleChoice(workarounds))
        compile_vela.run(Job(msgspec.json.encode(params), inputs, str(tmp_path), 60))
        report = msgspec.json.decode((tmp_path / "compile.json").read_bytes(), type=Compiled)
        return report, [find_hazards(path.read_bytes()) for path in sorted(tmp_path.glob("*.vela"))]

    return run


@pytest.mark.parametrize("accelerator", [U55, U65])
def test_a_race_is_a_fault_without_workarounds_and_is_cured_with_them_at_no_cost(compile_stage, accelerator):
    graphs = [graph_of(lambda layers: layers.negate(layers.input((1, 4, 4, 4), "int8"))), graph_of(sliced_product)]
    graphs = [graph.serialize() for graph in graphs]
    plain, (_, (hazard,)) = compile_stage(graphs, accelerator, workarounds=False)
    assert plain.faults == (f"delegate 1 has a hazard: {hazard.description}",)
    assert "OP_ELEMENTWISE MUL may read its IFM at" in hazard.description
    assert (plain.workarounds, plain.unexamined) == ((), (0, 1))
    cured, hazards = compile_stage(graphs, accelerator, workarounds=True)
    assert (cured.faults, cured.unexamined, hazards) == ((), (), [[], []])
    assert [(applied.name, applied.delegate) for applied in cured.workarounds] == [("lower_block_dependency", 1)]
    assert cured.costs == plain.costs


def test_a_miscompile_or_a_hazard_that_nothing_cures_is_a_fault(compile_stage, monkeypatch):
    monkeypatch.setattr(search, "TIERS", ())
    report, _ = compile_stage([miscompiled(), graph_of(one_table_around_a_transpose).serialize()], SMALL_U55, True)
    wrong, racy = report.faults
    assert wrong == "delegate 0 is miscompiled: for a made-up input, its output 0 differs from its TOSA graph's"
    assert racy.startswith("delegate 1 has a hazard: ") and "uses a table" in racy


def test_a_graph_too_large_to_probe_is_listed_as_unexamined(compile_stage):
    def recipe(layers):
        return convolution(layers, layers.input((1, 32, 32, 32), "int8"), 64)

    report, _ = compile_stage([graph_of(recipe).serialize()], U55, workarounds=True)
    assert (report.faults, report.unexamined) == ((), (0,))


def test_commands_that_the_hazard_check_cannot_read_are_not_taken_to_be_safe(compile_stage, monkeypatch):
    def refuse(payload):
        raise ethosu.UnsupportedCommand("OP_NEW is unknown")

    monkeypatch.setattr(ethosu, "find_hazards", refuse)
    report, _ = compile_stage([graph_of(sliced_product).serialize()], U55, workarounds=False)
    assert report.doubts == ("delegate 0 could not be checked for hazards: OP_NEW is unknown",)
