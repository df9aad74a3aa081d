"""What a figure for a whole output hides, and what only looks like a fault."""

import numpy as np
import pytest
import torch
from torch import nn

from toolchain.checks.accuracy import hidden_fault
from toolchain.checks.classes import wrong_indices
from toolchain.checks.distance import Distance
from toolchain.frontends.source import Function
from toolchain.fx import output_kinds


def in_8_bits(values):
    step = (max(values.max(), 0) - min(values.min(), 0)) / 255
    return np.round(values / step) * step


def fault(wanted, found=None, stream_lengths=()):
    distance = Distance.between(wanted, in_8_bits(wanted) if found is None else found, None)
    assert distance.snr_db > 20
    return hidden_fault(distance, 20, stream_lengths)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


@pytest.mark.parametrize("wanted", [normal(300, 10), softmax(normal(300, 10) * 4), normal(300, 1) + 3])
def test_one_ordinary_sample_that_is_answered_with_zeros_is_named(wanted):
    found = in_8_bits(wanted)
    found[123] = 0
    assert "1 of the 300 samples: sample 123 has 0.0 dB" in fault(wanted, found)


@pytest.mark.parametrize(("quiet", "is_fault"), [(1, False), (15, False), (40, True), (150, True)])
def test_quiet_samples_may_be_lost_only_if_they_are_rare(quiet, is_fault):
    wanted = normal(300, 10)
    wanted[:quiet] /= 1000
    assert bool(fault(wanted)) == is_fault


def test_a_stream_may_have_pauses_but_may_not_be_lost_as_a_whole():
    wanted = normal(300, 10)
    wanted[::2] /= 1000
    assert fault(wanted, stream_lengths=[30] * 10) is None
    wanted[:150] /= 1000
    assert "5 of the 10 streams" in fault(wanted, stream_lengths=[30] * 10)


@pytest.mark.parametrize("size", [80, 320, 5000])
@pytest.mark.parametrize("unit", [1, 1e-3])
def test_a_part_with_a_scale_of_its_own_is_judged_by_itself(size, unit):
    wanted = np.random.default_rng(0).random((16, 64, 5)) * [size, size, size, size, 1] * unit
    assert "at index 4 of axis 1" in fault(wanted)


@pytest.mark.parametrize("seed", range(10))
def test_right_outputs_of_the_usual_kinds_have_no_fault(seed):
    kinds = {
        "a value that crosses zero": normal(500, 1, seed=seed),
        "one probability that is mostly near zero": 1 / (1 + np.exp(6 - 8 * normal(500, 1, seed=seed))),
        "classes that never occur": softmax(normal(200, 12, seed=seed) + np.linspace(-20, 5, 12)),
        "scores that hardly vary": normal(4, seed=seed) + normal(50, 4, seed=seed) / 100,
        "a dead channel": np.maximum(normal(8, 32, 6, 6, seed=seed) - np.eye(32)[3, :, None, None] * 3, 0),
    }
    assert {kind: found for kind, wanted in kinds.items() if (found := fault(wanted))} == {}


def test_indices_are_equal_or_not():
    wanted = np.random.default_rng(0).integers(990, 1000, (200, 1))
    assert "200 of 200 places" in wrong_indices([(wanted, wanted + 1)], None)
    far = np.where(np.arange(200)[:, None] < 4, 0, wanted)
    assert wrong_indices([(wanted, far)], None) is None
    assert "below 99%" in wrong_indices([(wanted, far)], 99)


def test_a_small_class_of_a_mask_may_not_vanish():
    wanted = np.zeros((10, 32, 32), np.int64)
    wanted[:, :4, :4] = 2
    assert "160 of the 160 places where float has 2" in wrong_indices([(wanted, wanted * 0)], None)


def exported(model, *shape):
    return torch.export.export(model if isinstance(model, nn.Module) else Function(model), (torch.randn(shape),))


def test_the_graph_tells_which_outputs_are_indices():
    def outputs(x):
        return x * 2, x.argmax(1).to(torch.uint8), *x.max(2), x.topk(2).indices.flatten().float(), x.round().long()

    assert output_kinds.index_outputs(exported(outputs, 1, 5, 7)) == {1: 5, 3: 7, 4: 7}


@pytest.mark.parametrize(
    ("model", "axis"),
    [
        (nn.Linear(7, 5), 2),
        (nn.Sequential(nn.Conv1d(5, 7, 1), nn.ReLU()), 1),
        (nn.Sequential(nn.Conv1d(5, 7, 1), Function(lambda x: x.transpose(1, 2))), 2),
        (nn.Sequential(nn.Linear(7, 5), nn.LogSoftmax(1)), 1),
        (torch.neg, None),
    ],
)
def test_the_graph_tells_which_axis_holds_the_classes(model, axis):
    assert output_kinds.class_axis(exported(model, 1, 5, 7)) == axis
