"""What people keep or edit in build/, and the files that we write for them to commit, are never lost."""

import json
import shutil

import pytest


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("stamps", ["of today", "of the release"])
def test_copies_in_build_outlive_an_edit_and_a_clean(built, stamps):
    case = built / "build/net/add"
    for path in case.rglob(".*.stamp") if stamps == "of the release" else ():
        path.write_text(
            json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "folder"})
        )
    shutil.copytree(case, copy := built / "build/net/add-before")
    shutil.copytree(case / "u55", case / "with stamps")
    for folder in (case, case / "v1", case / "u55/v1", case / "v1/bundle", built / "build/net/old/u55"):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(case / "with stamps/model.pte", folder)
    kept = (
        contents(case / "with stamps")
        | contents(copy)
        | {path: path.read_bytes() for path in built.root.rglob("model.pte")}
    )
    del kept[case / "u55/model.pte"], kept[built / "build/net/conv/u55/model.pte"]
    built.edit("models/net.py", "x + 1.5", "x * 1.5")
    built.edit("models/net.py", '"conv"', '"renamed"')
    assert built.doit("export:net:add").report["warnings"] == []
    assert not (case / "u55/model.pte").exists() and not (built / "build/net/conv/u55/model.pte").exists()
    built.doit("clean")
    assert contents(built / "build") == kept


def test_a_file_that_was_edited_is_set_aside_and_a_linked_baseline_stays_a_link(built):
    built.doit("wrappers")
    (built / "build/_wrappers/test_net.py").write_text("# My test.")
    (built / "build/net/add/u55/result.json").write_text("My notes.")
    assert "is kept as build/_wrappers/.test_net.py.kept-" in built.doit("wrappers").output
    (built / "baseline.json").symlink_to("team.json")
    built.doit("diff", "--update", "test:u55")
    assert sorted(path.read_text() for path in built.root.rglob("*.kept-*")) == ["# My test.", "My notes."]
    assert (built / "baseline.json").is_symlink() and "net:add:u55" in (built / "team.json").read_text()
