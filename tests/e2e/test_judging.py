"""What a pass promises: the program that ran is right for each sample, on data that calibration did not use."""

import io
import json

import numpy as np
import pytest
from support.space import Space
from support.stages import verdict_after_tampering

from toolchain import Expect, ExpectedFailure
from toolchain.ethosu import read_payload
from toolchain.spec.stage_reports import Executed, NotRun
from toolchain.verdicts import Findings, decide

CASES = """
def draws(count, *shape, size=1.0):
    return [(torch.rand(shape) * 2 - 1) * size for _ in range(count)]
def case(model, *shape, calibration=16, targets="tosa-int", **options):
    data = (lambda: draws(calibration, *shape)) if isinstance(calibration, int) else calibration
    return Case(model, lambda: draws(1, *shape)[0], calibration=data, targets=targets, **options)
def offset_scores():
    layer = nn.Linear(16, 10)
    layer.weight.data, layer.bias.data = torch.eye(10, 16), torch.full((10,), 200.0)
    return layer
FIXED = list(torch.rand(40, 1, 16, generator=torch.Generator().manual_seed(0)) * 2 - 1)
def silenced(x):
    y = x.sigmoid()
    y[..., 0] = 0
    return y
def decoded(x):
    y = x * 2
    y[:, 0::2] = y[:, 0::2] / 3
    y[:, 1::2] = y[:, 1::2].sigmoid()
    return y
class Summing(nn.Module):
    def __init__(self, keep):
        super().__init__()
        self.keep = keep
        self.register_buffer("total", torch.zeros(1, 8))
    def forward(self, x):
        total = self.total * self.keep + x.abs()
        self.total.copy_(total)
        return total
class Ring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("past", torch.zeros(3, 8))
    def forward(self, x):
        self.past[:-1] = self.past[1:].clone()
        self.past[-1] = x[0]
        return self.past * 2
class Gate(nn.Conv2d):
    def __init__(self):
        super().__init__(16, 64, 3, padding=1)
    def forward(self, x):
        y = super().forward(x)
        return y[:, 32:] * y[:, :32]
def lossy(x):
    return (x + 500).flip(-1).flip(-1) - 500  # The flips keep the two out of one lookup table.

CASES = {
    "quiet": case(torch.neg, 1, 16, held_out=lambda: draws(10, 1, 16) + draws(10, 1, 16, size=0.002)),
    "rare_silence": case(torch.neg, 1, 16, held_out=lambda: draws(19, 1, 16) + draws(1, 1, 16, size=0.002)),
    "confidence": case(lambda x: torch.cat([x.sigmoid() * 200, (3 * x[..., :1]).sigmoid()], -1), 1, 16, 4),
    "top1": case(offset_scores, 1, 16, held_out=FIXED, labels=[int(x[0, :10].argmax()) for x in FIXED]),
    "one_score": case(lambda x: lossy(x[:, :1]), 1, 16, held_out=FIXED, min_top1_agreement=99, min_snr_db=-50),
    "indices": case(lambda x: (x + 200).argmax(-1) + 1000, 1, 16, held_out=FIXED, delegates=1),
    "right_indices": case(lambda x: (x * 2).argmax(-1), 1, 16, held_out=list(torch.eye(16)[:, None]),
                          labels=range(16)),

    "example": Case(torch.neg, lambda: torch.randn(8), targets="tosa-int"),
    "example_waived": Case(torch.neg, lambda: torch.randn(8), targets="tosa-int", waive={"quantization": "a demo"}),
    "calibration_alone": case(torch.neg, 1, 16, calibration=FIXED[:10] * 2),
    "labels_of_calibration": case(offset_scores, 1, 16, calibration=[(x, int(x[0, :10].argmax())) for x in FIXED],
                                  max_top1_drop=1),
    "targets_of_calibration": case(torch.neg, 1, 16, calibration=[(x, -x) for x in FIXED]),
    "expected_on_the_cpu": case(nn.AvgPool2d(2, 4), 1, 2, 9, 9, targets="u55", cpu_ops=["avg_pool2d"]),
    "declined": case(lambda x: (x + x).masked_fill(x.flip(-1) > 0, 3), 1, 2, 4, 4, targets="u55"),
    "race": Case(Gate, lambda: torch.randn(1, 16, 8, 8), targets="u55"),
    "same_data": case(torch.neg, 1, 16, calibration=FIXED[:4], held_out=FIXED[:4]),

    "silenced": case(silenced, 1, 400, targets="u55 stock", cpu_ops=[]),
    "decoded": case(decoded, 1, 8, targets="u55", cpu_ops=[]),
    "ring": case(Ring, 1, 8),

    "growing": case(lambda: Summing(1.0), 1, 8, held_out=lambda: draws(16, 1, 8)),
    "settled": case(lambda: Summing(0.5), 1, 8, held_out=lambda: draws(16, 1, 8)),
    "one_call": case(lambda: Summing(0.5), 1, 8, held_out=lambda: draws(1, 1, 8)),
    "instructions": case(torch.neg, 8, max_cpu_instructions=10**9),
    "cycles": case(torch.neg, 8, max_cycles=10**9),
    "exacting": case(torch.neg, 1, 64, min_snr_db=44, min_cosine=0.99997),
    "zero_example": Case(lambda: nn.Linear(16, 16), (torch.zeros(4, 16),), calibration=lambda: draws(4, 4, 16),
                         targets="u55"),
    "two_faults": case(lossy, 8, delegates=2),
}
"""
OUTCOMES = {
    "quiet": ("quantization", "wrong answers for 10 of the 20 samples: sample 10 has 0.0 dB"),
    "rare_silence": (None, ""),
    "confidence": ("quantization", "at index 4 of axis 2"),
    "top1": ("quantization", "where float's is 100%"),
    "one_score": ("quantization", "has float's top class for"),
    "indices": ("quantization", "other indices than float"),
    **dict.fromkeys(("right_indices", "example", "example_waived", "calibration_alone", "same_data"), (None, "")),
    **dict.fromkeys(("silenced:u55", "decoded:u55", "ring", "settled", "exacting", "zero_example:u55"), (None, "")),
    "silenced:stock": ("rewrite", "even with its rounding taken out"),
    "labels_of_calibration": ("quantization", "over 1 below float's 100%"),
    "targets_of_calibration": (None, ""),
    "expected_on_the_cpu:u55": ("placement", "without_rules=['wide_stride']"),
    "race:u55": (None, ""),
    "race:stock": ("compiler", "has a hazard"),
    "growing": ("state", "the state in total is still growing"),
    "one_call": ("state", "no held-out stream has a second call"),
    "instructions": ("budget", "the budget for cpu_instructions was not measured"),
    "cycles": ("budget", "the budget for cycles was not measured"),
    "two_faults": ("quantization", "below 20 dB"),
}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judging")
    space = Space(folder / "space", folder / "cache")
    space.model(CASES)
    space.write("targets/stock.toml", 'extends = "u55"\nrewrites = false')
    run = space.doit("test", status=1)
    names = (f"{result['case']}:{result['target']}".removesuffix(":tosa-int") for result in run.report["results"])
    return space, run, dict(zip(names, run.report["results"], strict=True))


@pytest.mark.parametrize("name", OUTCOMES)
def test_verdict_and_blame(judged, name):
    result, (blame, words) = judged[2][name], OUTCOMES[name]
    assert (result["verdict"], result["blame"]) == ("fail" if blame else "pass", blame), result["message"]
    assert words in result["message"]


def test_indices_are_the_classes_themselves(judged):
    assert judged[2]["right_indices"]["top1"]["float"] == 100


def test_an_assigned_value_reaches_the_program(judged):
    overall = [figures for figures in judged[2]["silenced:u55"]["comparisons"] if figures["check"] == "overall"]
    assert max(figures["max_error"] for figures in overall) < 0.02


def test_a_fifth_of_the_calibration_data_is_held_back_with_its_copies(judged):
    assert [judged[2][name]["unseen_samples"] for name in ("calibration_alone", "same_data", "example")] == [2, 0, 0]


def test_only_a_program_whose_accuracy_was_measured_or_waived_is_bundled(judged):
    names = ("example", "example_waived", "calibration_alone", "same_data")
    run = judged[0].doit(*(f"bundle:net:{name}" for name in names), status=1)
    assert [name for name in names if run.by_case[name]["bundle"]] == ["example_waived", "calibration_alone"]
    assert not (judged[0] / "build/net/example/tosa-int/bundle").exists()
    assert "pass (accuracy not measured)" in run.output and 'held_out="data/held_out"' in run.output
    assert "pass (quantization waived)" in run.output and "waived: quantization: a demo" in run.output


def test_waivers_and_notes_are_printed_among_many_results(judged):
    space = judged[0]
    many = 'Case(torch.neg, (torch.ones(2),), targets="tosa-int", skip="to fill the table")'
    space.model(f"CASES = {{f'c{{number}}': {many} for number in range(25)}}", "many")
    output = space.doit("test:many", "test:net:example*").output
    assert "waived: quantization: a demo" in output and "accuracy was not measured" in output


def test_a_known_failure_does_not_hide_a_new_one_in_a_later_check(judged, tmp_path):
    assert "also:   placement: expected 2 delegates" in judged[1].output
    space = judged[0].copy(tmp_path / "copy")
    space.edit("models/net.py", "delegates=2", "delegates=1")
    space.doit("diff", "--update", "net:two_faults")
    assert json.loads((space / "baseline.json").read_text())["results"]["net:two_faults:tosa-int"]["verdict"] == "fail"
    space.edit("models/net.py", "lossy, 8, delegates=1", "lossy, 8, delegates=2")
    assert "fail (quantization, placement)" in space.doit("diff", status=1).output


def test_the_program_that_ran_is_held_to_the_limits_and_not_just_the_quantized_graph(judged):
    def a_step_higher(data):
        buffer = io.BytesIO()
        np.savez(buffer, **{name: array + np.float32(0.007) for name, array in np.load(io.BytesIO(data)).items()})
        return buffer.getvalue()

    result = verdict_after_tampering(judged[0], "net:exacting", "execute", "reference.npz", a_step_higher)
    assert (result["verdict"], result["blame"]) == ("fail", "lowering")
    assert "the executed model's output 0 has 3" in result["message"] and "a cosine of" in result["message"]


def test_a_delegate_is_compared_for_every_sample(judged):
    def with_another_weight(payload):
        weights = bytes(read_payload(payload).weights)
        place = payload.index(weights) + len(weights) - 100
        return payload[:place] + bytes([payload[place] ^ 0x10]) + payload[place + 1 :]

    result = verdict_after_tampering(judged[0], "net:zero_example", "compile", "delegate-0.vela", with_another_weight)
    assert result["blame"] == "compiler"
    assert "delegate 0 differs from the TOSA reference model" in result["message"]
    assert "for held-out sample 0" in result["message"]


def test_an_expected_failure_does_not_hide_that_nothing_ran():
    not_run = Executed(not_run=NotRun("missing-tool", "no driver"))
    expect = Expect(fails=ExpectedFailure("known", blame="quantization"))
    assert decide(Findings(executed=not_run, problems={"quantization": "3 dB"}), expect).verdict == "not-run"


def test_lower_fails_on_a_program_that_is_known_to_be_wrong(judged):
    assert judged[0].doit("lower:net:race:stock", status=1).result["blame"] == "compiler"
    assert "not probed" not in judged[0].doit("lower:net:race:u55").output


def test_the_reason_of_a_rule_that_cannot_help_is_the_advice(judged):
    assert "masks only by a constant" in str([one.get("fix") for one in judged[2]["declined:u55"]["fallbacks"]])


def test_a_misspelt_rule_is_named(space):
    space.model('CASES = {"a": Case(torch.neg, (torch.ones(2),), without_rules=["wide_strid"])}')
    assert "wide_strid, which is no rule. Did you mean wide_stride" in space.doit("test", status=2).result["message"]
