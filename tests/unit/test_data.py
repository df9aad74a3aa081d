"""Calibration and held-out data from files."""

import re
import tracemalloc

import numpy as np
import pytest
import torch

from toolchain.spec.errors import UserError
from toolchain.stages.models.data import labels_of, many_samples

EXAMPLE = (torch.zeros(1, 2), 7)
ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


def read(path, example=EXAMPLE):
    return [
        [leaf.tolist() if torch.is_tensor(leaf) else leaf for leaf in one] for one in many_samples(path, example, "")
    ]


def as_folder(path):
    path.mkdir()
    for name, row in zip((1, 2, 10), ROWS, strict=True):
        np.save(path / f"{name}.npy", row)
    (path / "README.txt").write_text("not data")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("rows.npy", lambda path: np.save(path, ROWS)),
        ("batches.npy", lambda path: np.save(path, ROWS[:, None])),
        ("columns.npy", lambda path: np.save(path, np.asfortranarray(ROWS))),
        ("big-endian.npy", lambda path: np.save(path, ROWS.astype(">f4"))),
        ("packed.npz", lambda path: np.savez_compressed(path, labels=[0, 1, 0], images=ROWS)),
        ("stacked.pt", lambda path: torch.save(torch.tensor(ROWS), path)),
        ("listed.pt", lambda path: torch.save([(row[None],) for row in torch.tensor(ROWS)], path)),
        ("folder", as_folder),
    ],
)
def test_each_form_gives_the_same_samples(tmp_path, name, save):
    save(tmp_path / name)
    assert read(tmp_path / name) == [[[[0, 1]], 7], [[[2, 3]], 7], [[[4, 5]], 7]]


def test_several_inputs_and_labels(tmp_path):
    np.savez(tmp_path / "data.npz", ROWS, -ROWS, labels=[2, 0, 1])
    assert read(tmp_path / "data.npz", (torch.zeros(2), torch.zeros(2)))[2] == [[4, 5], [-4, -5]]
    assert labels_of(None, tmp_path / "data.npz").tolist() == [2, 0, 1]
    with pytest.raises(UserError, match="whole numbers"):
        labels_of([0.5], None)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.npy", lambda path: np.save(path, ROWS.T), "a.npy: sample 0 cannot have the shape [1, 2]"),
        ("a.npy", lambda path: np.save(path, np.float64(ROWS)), "a.npy are (float64[1, 2], 7), but the example"),
        ("a.npy", lambda path: np.save(path, np.where(ROWS == 4, np.nan, ROWS)), "sample 2 of {path} hold NaN"),
        ("a.npy", lambda path: np.save(path, ROWS[:0]), "a.npy holds no samples"),
        ("a.npy", lambda path: np.save(path, np.array([{}], dtype=object)), "a.npy: it holds pickled objects"),
        (
            "a.npy",
            lambda path: (np.save(path, ROWS), path.write_bytes(path.read_bytes()[:-4])),
            "a.npy: it is cut short",
        ),
        ("a.npz", lambda path: path.write_text("text"), "a.npz: cannot be read as .npz"),
        ("a.npz", lambda path: np.savez(path, ROWS, ROWS), "a.npz: it holds 2 arrays, but the model takes 1"),
        ("a.pt", lambda path: torch.save(torch.nn.ReLU(), path), "a.pt: it holds pickled objects"),
        ("a.pt", lambda path: torch.save({"x": 1}, path), "a.pt: it must hold a tensor"),
        ("a.csv", lambda path: path.write_text("1,2"), "a.csv is not a .npy, .npz or .pt file"),
        ("empty", lambda path: path.mkdir(), "empty holds no .npy, .npz or .pt file"),
        ("gone", lambda path: None, "there is no file or folder {path}"),
    ],
)
def test_unfit_data_is_named(tmp_path, name, save, message):
    save(tmp_path / name)
    with pytest.raises(UserError, match=re.escape(message.format(path=tmp_path / name))):
        read(tmp_path / name)


def test_a_file_is_never_read_whole(tmp_path):
    np.savez_compressed(tmp_path / "large.npz", np.zeros((200, 50_000), np.float32))
    tracemalloc.start()
    count = sum(1 for _ in many_samples(tmp_path / "large.npz", (torch.zeros(50_000),), ""))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 200
    assert peak < 10 * 200_000


def test_data_files_are_dependencies_and_labels_give_top1(space):
    space.model("""
        CASES = {"c": Case(lambda x: x * 2, lambda: torch.eye(3)[:1], calibration="data", held_out="data/held.npz")}
    """)
    (space / "data").mkdir()
    np.savez(space / "data/held.npz", np.eye(3, dtype=np.float32), labels=[0, 1, 1])
    assert space.doit("test:u55").result["top1"] == {"float": 66.67, "quantized": 66.67, "executed": 66.67}
    np.save(space / "data/more.npy", np.float32([[0, 0, 1000]]))
    assert space.doit("test:u55", status=1).result["top1"]["quantized"] == 33.33
