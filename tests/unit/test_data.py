"""Calibration and held-out data from files."""

import itertools
import os
import re
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from support.data import EXAMPLE, first_inputs, read, samples
from torch.utils.data import DataLoader, TensorDataset

from toolchain.checks.outputs import Outputs, save_outputs
from toolchain.data.labels import class_numbers, given_labels
from toolchain.data.reader import NEW_STREAM, Reader
from toolchain.data.signature import Signature
from toolchain.frontends.python_file import PythonFile
from toolchain.spec.case import Streams
from toolchain.spec.errors import UserError
from toolchain.spec.stage_reports import Scores

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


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


def as_header_alone(shape, fortran_order=False):
    def write(path):
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": fortran_order, "shape": shape})

    return write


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
    scores = Outputs(tmp_path / "float.npz"), Scores(3, axis=1)
    assert class_numbers([2.0, "0", torch.tensor([1])], *scores, None).tolist() == [2, 0, 1]
    assert class_numbers(["yes", "go", "no"], *scores, None).tolist() == [2, 0, 1]
    assert class_numbers(["yes", None, "yes"], *scores, ["yes", "no", "go"]).tolist() == [0, -1, 0]
    for labels, cause in (([0.5, 0, 0], "whole numbers"), (["yes", "no", "no"], "classes=")):
        with pytest.raises(UserError, match=cause):
            class_numbers(labels, *scores, None)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.npy", lambda path: np.save(path, ROWS.T), "but the example's is [1, 2]"),
        ("a.csv", as_text("1,2\n3,n/a"), "a.csv: line 2 holds 'n/a'"),
        ("a.csv", as_text("x,y,z,class\n1,n/a,2,a\n3,4,5,0"), "a.csv: line 2 holds 'n/a'"),
        ("a.csv", as_text("1,2\n3,4\n5"), "a.csv: line 3 has 1 values"),
        ("a.csv", as_text("1,2\n" * 2_000_001), "a.csv: it has 2,000,001 lines, and the limit is"),
        ("a.npy", as_header_alone((10**9, 2)), "a.npy: the data has at least 1,000,000,000 samples"),
        ("a.npy", as_header_alone((10**9, 2), fortran_order=True), "a.npy: it has 7.5 GiB, and the limit is 4.0 GiB"),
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


@pytest.fixture
def load_case(tmp_path, monkeypatch):
    """Loads a case in this process, and undoes what importing a model file changes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for owner, name in ((sys, "argv"), (torch, "from_file"), (torch.UntypedStorage, "from_file")):
        monkeypatch.setattr(owner, name, getattr(owner, name))

    def load(options):
        case = f"Case(torch.neg, torch.zeros(2), {options})"
        (tmp_path / "net.py").write_text(f"import torch\nfrom toolchain import *\nCASES = dict(c={case})")
        return PythonFile(tmp_path / "net.py").subject("c")

    return load


def listed(data):
    return [sample[0].tolist() for sample in data if sample is not NEW_STREAM]


@pytest.mark.parametrize("order", [("calibration", "held_out"), ("held_out", "calibration")])
@pytest.mark.parametrize(
    "given", ["'set'", "lambda: 'set'", "Streams('set')", "Streams(iter(['set/1.csv', 'set/2.csv']))"]
)
def test_columns_take_the_order_of_the_calibration_file_whichever_is_read_first(tmp_path, load_case, order, given):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/1.csv").write_text("y,x\n1,2")
    (tmp_path / "set/2.csv").write_text("x,y\ng,g\n4,3")
    (tmp_path / "held.csv").write_text("Monday\nX;label;Y\n6;a;5")
    case = load_case(f"calibration={given}, held_out='held.csv'")
    assert {name: listed(getattr(case, name)) for name in order} == {
        "calibration": [[1, 2], [3, 4]],
        "held_out": [[5, 6]],
    }


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["x,y\n1,2", "x,z\n1,2"], r"1\.csv: its columns are x, z, but those of .*0\.csv are x, y"),
        (["Walk,left\nx,y\n1,2", "Walk,left\ny,x\n1,2"], "give each column a name of its own"),
        (["x,y\n1,2", "5,3", "y,x\n1,2"], r"the order in .*1\.csv is unknown"),
    ],
)
def test_columns_that_cannot_be_matched_are_refused(tmp_path, texts, message):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_arrays_that_are_taken_in_order_must_have_one_order(tmp_path):
    np.savez(tmp_path / "1.npz", left=ROWS, right=-ROWS)
    np.savez(tmp_path / "2.npz", right=-ROWS, left=ROWS)
    with pytest.raises(UserError, match=r"2\.npz: its arrays are right, left, but those of .*1\.npz are left, right"):
        read(tmp_path, (torch.zeros(2), torch.zeros(2)))
    (inputs,), *_ = samples(tmp_path / "2.npz", {"Left": torch.zeros(2), "Right": torch.zeros(2)})[0]
    assert (inputs["Left"].tolist(), inputs["Right"].tolist()) == ([0, 1], [0, -1])


@pytest.mark.parametrize("order", [("calibration", "held_out"), ("held_out", "calibration")])
def test_calibration_and_held_out_data_keep_their_own_labels(load_case, order):
    case = load_case("calibration=[(torch.ones(2), 1), (torch.ones(2), 0)], held_out=[(torch.ones(2), 'a')]")
    for name in order:
        listed(getattr(case, name))
    assert (case.calibration_labels(), case.labels()) == ([1, 0], ["a"])
    case = load_case("calibration=[(torch.ones(2), 1)]")
    for name in order:
        listed(getattr(case, name))
    assert (case.calibration_labels(), case.labels()) == ([1], None)
    case = load_case("calibration=[torch.ones(2)]")
    assert listed(case.calibration) and case.calibration_labels() is None


@pytest.mark.parametrize(
    ("folders", "count", "classes", "expected"),
    [
        ("1 2 10", 3, None, "folder 2 comes before 10 by value, but after it as text"),
        (" ".join(map(str, range(11))), 11, None, "folder 9 comes before 10"),
        ("0 1 2", 11, None, "folder 9 comes before 10"),
        ("1 2 10", 11, None, "3 class folders, such as 1, but the model scores 11"),
        ("1 2 10", 3, [1, 10, 2], [0, 2, 1]),
        ("1 2 3", 3, None, [0, 1, 2]),
        ("0 3", 10, None, [0, 3]),
        ("00 02 10", 11, None, [0, 2, 10]),
    ],
)
def test_class_folders_that_are_numbers(tmp_path, folders, count, classes, expected):
    for name in folders.split():
        (tmp_path / "set" / name).mkdir(parents=True)
        np.save(tmp_path / "set" / name / "a.npy", ROWS[0])
    _, labels = samples(tmp_path / "set")
    save_outputs(tmp_path / "float.npz", [[np.zeros((1, count))]] * (1 + len(labels)))
    if isinstance(expected, str):
        with pytest.raises(UserError, match=f"{expected}.*classes="):
            class_numbers(labels, Outputs(tmp_path / "float.npz"), Scores(count, axis=1), classes)
    else:
        assert (
            class_numbers(labels, Outputs(tmp_path / "float.npz"), Scores(count, axis=1), classes).tolist() == expected
        )


@pytest.mark.parametrize("text", ["cat\ndog", "Pets\n\nLabel\ncat\ndog\n", ",0\n0,cat\n1,dog", '"cat"\r\n"dog"'])
def test_a_file_of_labels_as_people_save_it(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode("utf-16"))
    assert given_labels(tmp_path / "labels.csv") == ["cat", "dog"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("[]", "`labels` is empty"),
        ("'empty.txt'", "empty.txt is empty"),
        ("{0: 'cat'}", "must be a list in the order of the samples"),
        ("3", "must be a list in the order of the samples"),
        ("range(1_000_001)", "more than 1,000,000 items"),
    ],
)
def test_unfit_labels_are_named(tmp_path, load_case, labels, message):
    (tmp_path / "empty.txt").touch()
    with pytest.raises(UserError, match=message):
        listed(load_case(f"held_out=[torch.ones(2)], labels={labels}").held_out)


def endless(item):
    for _ in range(60_000):  # A reader without limits must fail the test, and not hang it.
        yield item


@pytest.mark.parametrize(
    ("given", "values", "message"),
    [
        (lambda: TensorDataset(torch.zeros(1).expand(10**7)), 1, "has at least 10,000,000 samples"),
        (lambda: [torch.zeros(1 << 20)] * 200_000, 1 << 20, r"200,000 samples \(781.2 GiB\), and the limit is"),
        (lambda: itertools.cycle([torch.zeros(1)]), 1, "has no end"),
    ],
)
def test_too_much_data_is_refused_before_any_is_read(given, values, message):
    with pytest.raises(UserError, match=f"the data .*{message}"):
        list(itertools.islice(Reader(Signature(torch.zeros(values))).samples(given, "the data"), 2))


@pytest.mark.parametrize(
    ("limit", "given"),
    [
        ("_MOST_GENERATED_SAMPLES", lambda: endless(torch.zeros(1))),
        ("_MOST_GENERATED_SAMPLES", lambda: endless(torch.zeros(0, 1))),
        ("_MOST_GENERATED_SAMPLES", Streams(lambda: endless(torch.zeros(1)))),
        ("_MOST_GENERATED_BYTES", lambda: endless(torch.zeros(1))),
    ],
)
def test_a_generator_is_refused_at_its_limit(monkeypatch, limit, given):
    monkeypatch.setattr(f"toolchain.data.limits.{limit}", 40)
    assert len(first_inputs(itertools.islice(endless(torch.zeros(1)), 10), 1)) == 10
    with pytest.raises(UserError, match=r"the data has not ended after (41|11) samples"):
        first_inputs(given, 1)


def test_a_folder_is_refused_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("toolchain.data.data_folders.MOST_SAMPLES", 2)
    as_classes(np.save)(tmp_path)
    with pytest.raises(UserError, match="holds more than 2 files"):
        read(tmp_path)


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
