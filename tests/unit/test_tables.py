"""A .csv as people save it gives the clean file's samples, or a message that names the file and the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from support.data import first_inputs

from toolchain.spec.errors import UserError

VALUES = [[0.5, 1250.0, -3.25], [1.75, 980.0, 2.5], [0.125, 12500.0, 7.5]]
CLEAN = "x,y,z\n0.5,1250,-3.25\n1.75,980,2.5\n0.125,12500,7.5\n"
FRAME = pd.DataFrame(VALUES, columns=list("xyz"))
SPECTRA = pd.DataFrame(VALUES, columns=[400, 410, 425])


def table(folder, saved):
    (folder / "a.csv").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    return folder / "a.csv"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-16"),
        CLEAN.replace("x", "°C").encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        f"Walk; left wrist\n2024-01-01\nrate,100\n\n{CLEAN}",
        CLEAN.replace("1250,", '"1,250",').replace("12500", '"12,500"'),
        "sep=;\nx;y;z\n0,5;1.250;-3,25\n1,75;980;2,5\n0,125;12.500;7,5\n",
        "# x y z\n  0.5  1250 -3.25\n 1.75   980   2.5\n0.125 12500   7.5\n",
        "# 400,410,425\n" + CLEAN.partition("\n")[2],
        FRAME.to_csv(),
        FRAME.to_csv(sep="\t"),
        FRAME.to_csv(sep=";", decimal=","),
        FRAME.set_axis([17, 4, 9]).to_csv(),
        FRAME.set_axis(pd.date_range("2024-01-01", periods=3)).to_csv(),
        FRAME.reset_index().to_csv(index=False),
        FRAME.reset_index(names="Unnamed: 0").to_csv(),
        pd.DataFrame(VALUES).to_csv(),
        SPECTRA.to_csv(),
        SPECTRA.assign(label=list("aba")).to_csv(index=False),
    ],
)
def test_it_gives_the_clean_files_samples(tmp_path, saved):
    assert first_inputs(table(tmp_path, saved), 3) == VALUES


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ('x,y\n"1,250",3\n980,4', "line 2 holds '1,250', which may be 1.25 or 1250"),
        ("x;y\n3;4\n1,250;980", "line 3 holds '1,250', which may be 1.25 or 1250"),
        ("x;y\n3;4\n1.250;980", "line 3 holds '1.250', which may be 1250 or 1.25"),
        ("x\ty\n3\t4\n1.250\t980", "line 3 holds '1.250', which may be 1250 or 1.25"),
        ("x\n980\n1.250", "line 3 holds '1.250', which may be 1250 or 1.25"),
        ("650,-3,412.5\n" + "0.5,0.1,0.9\n0.2,0.7,0.3\n" * 4, "may be a header of numbers"),
        ("x;y\n0,5;4\n0.5;980", "line 3 holds '0.5', but other numbers have ',' as their decimal mark"),
        ("weight\n1,250\n2,500", "line 1 names one column, so 1,250 may be one number or two"),
        (SPECTRA.to_csv(index=False), "line 1 (400, 410, 425) may be a header of numbers"),
        ("400.5,410.2\n0.1,0.2\n0.3,0.1", "may be a header of numbers"),
        ("450,550,650\n512,300,801\n420,933,100", "may be a header of numbers"),
        ("450,500,550,570,600,650\n512,300,801,4,5,3\n420,933,100,7,1,2", "may be a header of numbers"),
        ("0,1\n0.5,0.25\n0.75,0.1", "may be a header of numbers"),
        (pd.Series([0.5, 0.25]).to_csv(index=False), "may be a header of numbers"),
        ("id,400,410\n7,0.5,0.2", "line 1 holds 'id' among numbers; if it is a header"),
        (FRAME.to_csv(header=False), "its first column counts the rows, so it may be an index"),
        (FRAME.to_csv(index_label=False), "line 1 has 3 cells, but the rows below it have 4"),
        (FRAME.to_csv(sep=" "), "line 1 has 3 cells, but the rows below it have 4"),
        ("1\n2,3\n4,5", "line 1 has 1 cells, but the rows below it have 2"),
        (",0.5,2\n,3,4\n,1,7", "line 1 lacks a value"),
        (",5,2,7\n4,5,6,7\n1,1,1,1", "line 1 lacks a value"),
        (",x\n0.5,1\n0.25,2", "its first column may be an index or a value"),
        (pd.DataFrame({"x": [1.5, None, 2.5]}).to_csv(index=False), "line 3 lacks a value"),
        ("x\nn/a\n1\n2", "line 2 holds 'n/a', which is no number"),
        ("x,y,z\n1,n/a,n/a\n1,2,3", "line 2 holds 'n/a', which is no number"),
        ("x;y\n1 250;2 300\n980;990", "line 2 holds '1 250', which is no number"),
        ("x,y\n1,2\n3,4\n5", "line 4 has 1 values, but the table has 2 columns"),
        ("label,x\na,1\n,2", "line 3 lacks a label"),
        ("label,x,class\na,1,0", "it has 2 columns named label or class"),
        ("x,label\n1,café".encode("cp1252"), "the label in line 2 is not UTF-8 text"),
        ('x,label\n1,"a\n2,b\n3,c', "perhaps for a stray quote"),
        ("x,y\n", "it holds no row of numbers"),
    ],
)
def test_what_is_unclear_is_refused_even_if_prepare_would_take_it(tmp_path, saved, message):
    with pytest.raises(UserError, match=f"a.csv: .*{re.escape(message)}"):
        first_inputs(table(tmp_path, saved), 1, prepare=lambda x: x.flatten())


def test_a_column_too_many_is_not_met_with_advice_to_crop_the_last(tmp_path):
    with pytest.raises(UserError, match="Each column but the labels is an input"):
        first_inputs(table(tmp_path, FRAME.to_csv(index_label="id")), 3)


def test_ordinary_tables_without_a_header_are_not_taken_to_have_one(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(100):
        values = random.normal(0, 10, (random.integers(2, 20), random.integers(1, 9))).astype(np.float32)
        values = values + 100 if values.shape[1] < 6 else values
        np.savetxt(tmp_path / "a.csv", values, delimiter=random.choice(list(",;\t ")))
        assert first_inputs(tmp_path / "a.csv", *values.shape[1:] * (values.shape[1] > 1)) == values.squeeze().tolist()
