"""Calibration and held-out data from files."""

import os
import re
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from toolchain.checks.outputs import Outputs, save_outputs
from toolchain.spec.errors import UserError
from toolchain.stages.models.data import NEW_STREAM, Reader
from toolchain.stages.models.labels import class_numbers
from toolchain.stages.models.signature import Signature

EXAMPLE = (torch.zeros(1, 2), 7)
ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


def samples(given, example=EXAMPLE, **options):
    reader = Reader(Signature(example), **options)
    return [one for one in reader.samples(given, "the data") if one is not NEW_STREAM], reader.labels


def read(given, example=EXAMPLE, **options):
    found, _ = samples(given, example, **options)
    assert all(one[0].dtype == example[0].dtype for one in found)
    return [[leaf.tolist() if torch.is_tensor(leaf) else leaf for leaf in one] for one in found]


def as_classes(save):
    def write(path):
        for name, row in zip(("ant/2", "ant/10", "bee/1"), ROWS, strict=True):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            save(path / name, row)

    return write


def as_image(path, row):
    Image.fromarray(row[None].astype(np.uint8)).save(f"{path}.PNG")


def as_sound(path, row, rate=8000):
    soundfile.write(f"{path}.wav", row, rate, subtype="FLOAT")


def as_text(text):
    return lambda path: path.write_text(text)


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
        ("doubles.npy", lambda path: np.save(path, np.float64(ROWS))),
        ("halves.npy", lambda path: np.save(path, np.float16(ROWS))),
        ("pair.npz", lambda path: np.savez(path, y=[0.0, 1.0, 0.0], x=ROWS)),
        ("sounds", as_classes(as_sound)),
        ("plain.csv", as_text("0,1\n2,3\n4,5")),
        ("saved.CSV", as_text("\ufeffSession 1\r\n\r\nleft;Label;right\r\n0,0;a;1\r\n;;\r\n2;b;3,0\r\n4;a;5\r\n\r\n")),
        ("units.csv", as_text("x,y,label,\ng,g,,\n0,1,a,\n2,3,b,\n4,5,a,\n")),
        ("tabs.csv", as_text("0\t1\n2\t3\n4\t5\n")),
    ],
)
def test_each_form_gives_the_same_samples(tmp_path, name, save):
    save(tmp_path / name)
    assert read(tmp_path / name) == [[[[0, 1]], 7], [[[2, 3]], 7], [[[4, 5]], 7]]


def test_several_inputs_and_labels(tmp_path):
    np.savez(tmp_path / "data.npz", ROWS, -ROWS, labels=[2, 0, 1])
    assert read(tmp_path / "data.npz", (torch.zeros(2), torch.zeros(2)))[2] == [[4, 5], [-4, -5]]
    assert samples(tmp_path / "data.npz", (torch.zeros(2), torch.zeros(2)))[1] == [2, 0, 1]


PAIRS = TensorDataset(torch.tensor(ROWS), torch.tensor([1, 0, 1]))


@pytest.mark.parametrize(
    "given",
    [
        ROWS,
        torch.tensor(ROWS)[:, None],
        list(np.float64(ROWS)),
        PAIRS,
        DataLoader(PAIRS, 2),
        (ROWS, np.array([1, 0, 1])),
    ],
)
def test_each_form_in_python_gives_the_same_samples(given):
    assert read(given, EXAMPLE[:1]) == [[[[0, 1]]], [[[2, 3]]], [[[4, 5]]]]
    assert [label if label is None else int(label) for label in samples(given, EXAMPLE[:1])[1]] in (
        [None] * 3,
        [1, 0, 1],
    )


def test_images_need_a_function_that_scales_them_and_their_folders_are_labels(tmp_path):
    as_classes(as_image)(tmp_path)
    with pytest.raises(UserError, match=r"2\.PNG: it holds uint8 .* prepare=lambda x: x / 255"):
        read(tmp_path)
    assert read(tmp_path, prepare=lambda x: x / 1) == [[[[0, 1]], 7], [[[2, 3]], 7], [[[4, 5]], 7]]
    assert samples(tmp_path, prepare=lambda x: x / 1)[1] == ["ant", "ant", "bee"]
    with pytest.raises(UserError, match=r"channels come last; .*x\.movedim\(-1, -3\)"):
        read([torch.zeros(4, 5, 3)], (torch.zeros(1, 3, 4, 5),))


def test_another_sample_rate_is_refused_unless_the_function_takes_it(tmp_path):
    as_sound(tmp_path / "a", ROWS[0])
    as_sound(tmp_path / "b", ROWS[1], 16000)
    with pytest.raises(UserError, match=r"b\.wav: its sample rate is 16000 Hz, but that of .*a\.wav is 8000"):
        read(tmp_path)
    assert read(tmp_path, prepare=lambda x, rate: x * 0 + rate)[1] == [[[16000, 16000]], 7]


def test_labels_as_names_or_whole_floats(tmp_path):
    save_outputs(tmp_path / "float.npz", [[np.zeros((1, 3))]] * 4)
    scores = Outputs(tmp_path / "float.npz")
    assert class_numbers([2.0, "0", torch.tensor([1])], scores, None).tolist() == [2, 0, 1]
    assert class_numbers(["yes", "go", "no"], scores, None).tolist() == [2, 0, 1]
    assert class_numbers(["yes", None, "yes"], scores, ["yes", "no", "go"]).tolist() == [0, -1, 0]
    for labels, cause in (([0.5, 0, 0], "whole numbers"), (["yes", "no", "no"], "classes=")):
        with pytest.raises(UserError, match=cause):
            class_numbers(labels, scores, None)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.npy", lambda path: np.save(path, ROWS.T), "but the example's is [1, 2]"),
        ("a.csv", as_text("1,2\n3,n/a"), "a.csv: row 2 of its numbers holds 'n/a'"),
        ("a.csv", as_text("x,y,z,class\n1,n/a,2,a\n3,4,5,0"), "a.csv: row 1 of its numbers holds 'n/a'"),
        ("a.csv", as_text("1,2\n3,4\n5"), "a.csv: row 3 of its numbers has 1 cells"),
        ("a.png", as_text("text"), "a.png: cannot be read as an image"),
        ("a.wav", as_text("text"), "a.wav: cannot be read as .wav"),
        ("a.wav", lambda path: (path.touch(), os.truncate(path, 1 << 30)), "a.wav: it has 1.0 GiB, and the limit is"),
        (
            "a.npy",
            lambda path: np.save(path, np.where(ROWS == 4, np.nan, ROWS)),
            "{path}: the inputs in sample 2 hold NaN",
        ),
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
        ("a.mat", as_text("1,2"), "a.mat is of no kind that can be read"),
        ("empty", lambda path: path.mkdir(), "empty holds no data"),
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
    count = sum(1 for _ in Reader(Signature(torch.zeros(50_000))).samples(tmp_path / "large.npz", ""))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 1 + 200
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


def test_each_form_gives_the_same_quantized_graph(warm_space):
    np.save(warm_space / "clean.npy", ROWS)
    np.savez(warm_space / "pair.npz", x=np.float64(ROWS), y=[0, 1, 0])
    as_text("a;b\n0;1\n2;3\n4;5")(warm_space / "rows.csv")
    as_classes(as_sound)(warm_space / "sounds")
    as_classes(as_image)(warm_space / "images")
    warm_space.model("""
        from torch.utils.data import DataLoader
        FORMS = {name: name for name in ("clean.npy", "pair.npz", "rows.csv", "sounds", "images")}
        FORMS["loader"] = lambda: DataLoader([(row, 0) for row in torch.arange(6.0).view(3, 2)], 2)
        PREPARE = {"images": lambda x: x.float()}
        CASES = {
            name: Case(torch.tanh, (torch.ones(1, 2),), calibration=data, prepare=PREPARE.get(name))
            for name, data in FORMS.items()
        }
    """)
    warm_space.doit("quantize:u55")
    graphs = [path.read_bytes() for path in warm_space.root.glob("build/net/*/u55/quantized.pt2")]
    assert len(graphs) == 6 and len(set(graphs)) == 1
