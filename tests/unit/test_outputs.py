"""Outputs are written and judged in blocks. The figures must be those of the whole, in memory that does not grow."""

import tracemalloc

import numpy as np
import pytest

from toolchain.checks.classes import scores_in, top_classes
from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs, OutputsWriter, paired, save_outputs
from toolchain.checks.parts import wrong_part
from toolchain.spec.stage_reports import Grid


def saved(path, samples):
    save_outputs(path, samples)
    return Outputs(path)


@pytest.mark.parametrize("count", [1, 2, 257, 258, 700])
def test_every_sample_comes_back_in_order_with_its_type(tmp_path, count):
    samples = [[np.full((2, 3), n, np.float32), None, np.int64(n), np.zeros(0, bool)] for n in range(count)]
    outputs = saved(tmp_path / "a.npz", samples)
    for found, (first, _, *rest) in zip(outputs.samples(), samples, strict=True):
        for pair in zip(found, (first, *rest), strict=True):
            np.testing.assert_array_equal(*pair, strict=True)
    assert outputs.has_held_out == (count > 1)
    if count > 1:
        outputs.save_held_out(tmp_path / "held_out.npz")
        stacks = np.load(tmp_path / "held_out.npz")
        np.testing.assert_array_equal(stacks["arr_0"], np.stack([one[0] for one in samples[1:]]), strict=True)
        assert stacks["arr_1"].tolist() == list(range(1, count))


def test_a_sample_of_another_shape_keeps_it(tmp_path):
    outputs = saved(tmp_path / "a.npz", ([np.zeros(size)] for size in (2, 2, 2, 5, 2)))
    assert [sample[0].size for sample in outputs.samples()] == [2, 2, 2, 5, 2]


def test_a_run_that_fails_midway_leaves_no_outputs(tmp_path):
    with pytest.raises(ZeroDivisionError), OutputsWriter(tmp_path / "a.npz") as writer:
        writer.append([np.zeros(2)])
        writer.append([1 / 0])
    assert not (tmp_path / "a.npz").exists()


@pytest.mark.parametrize(
    ("shape", "likely_axis", "labels_each", "axis"),
    [
        ((5,), None, None, 0),
        ((3, 5), None, None, 1),
        ((1, 5, 4), None, None, 2),
        ((1, 5, 4), 1, None, 1),
        ((1, 5, 4), None, 4, 1),
        ((1, 5, 1), None, None, 1),
        ((1, 5, 2, 3), None, None, 1),
        *((shape, None, None, None) for shape in ((), (1,), (1, 1), (1, 1, 3, 3))),
        ((6,), None, 6, None),
    ],
)
def test_top_classes_are_those_of_each_sample(tmp_path, shape, likely_axis, labels_each, axis):
    scores = np.random.default_rng(0).random((600, *shape))
    outputs = saved(tmp_path / "a.npz", ([sample] for sample in scores))
    found = top_classes(outputs, scores_in(outputs, likely_axis, labels_each and 599 * labels_each))
    assert found.tolist() == (scores[1:] > 0.5 if axis is None else scores[1:].argmax(axis + 1)).ravel().tolist()


def test_the_figures_of_the_blocks_are_those_of_the_whole(tmp_path):
    chance = np.random.default_rng(0)
    wanted = chance.normal(size=(900, 4))
    found = wanted + chance.normal(0, 0.01, wanted.shape)
    found[:, 2], found[-1, 0] = 0.25, 9
    sides = [saved(tmp_path / f"{at}.npz", ([row] for row in side)) for at, side in enumerate((wanted, found))]
    (_, _, example), (_, held_out, pairs) = paired(*sides)
    assert held_out and Distance(example, None).size == 4
    distance, error, wanted, found = (
        Distance(pairs, Grid(0.1, 0, -128, 127)),
        abs(wanted - found)[1:],
        wanted[1:],
        found[1:],
    )
    lengths = np.linalg.norm(wanted), np.linalg.norm(found)
    assert distance.relative_error == pytest.approx(np.linalg.norm(error) / lengths[0])
    assert distance.cosine == pytest.approx(np.vdot(wanted, found) / np.prod(lengths))
    assert distance.max_error == error.max()
    assert distance.outliers(rtol=0.1, steps=1) == np.count_nonzero(error > 0.101 + 0.1 * abs(wanted))
    span = f"{wanted[:, 2].min():.3g} to {wanted[:, 2].max():.3g}"
    assert wrong_part(pairs(), 20) == f"collapsed to 0.25 at index 2 of axis 0, where float has {span}"


def test_a_part_that_is_flat_in_each_block_but_not_in_all_has_not_collapsed():
    wanted = np.random.default_rng(0).normal(size=(20, 2))
    assert wrong_part([(wanted, np.zeros_like(wanted))] * 2, 20)
    assert not wrong_part([(wanted, np.zeros_like(wanted)), (wanted, np.ones_like(wanted))], 20)


def test_ten_times_the_samples_take_no_more_memory(tmp_path):
    def peak(count):
        tracemalloc.start()
        outputs = saved(tmp_path / f"{count}.npz", ([np.full(1000, n, np.float32)] for n in range(count)))
        outputs.save_held_out(tmp_path / "held_out.npz")
        for _, _, pairs in paired(outputs, outputs):
            assert Distance(pairs, None).outliers(atol=1) == 0 and not wrong_part(pairs(), 20)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10_000) < 1.05 * peak(1000)
