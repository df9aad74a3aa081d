"""Random histories with toy stages. `python -m scripts.histories` runs 10,000 of them."""

import os

import msgspec
import pytest

from scripts.histories.history import History, StaleError, live, own_fork_server
from toolchain.engine.cache.action import Action
from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.cache.store import Store
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.observe.probes import Probes


@pytest.fixture(scope="module")
def scratch():
    with own_fork_server() as folder:
        yield folder


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.thorough) for first in (40, 80))])
def test_every_build_of_every_history_equals_a_clean_one(scratch, first):
    for seed in range(first, first + 40):
        live(seed, scratch)


def test_histories_that_edit_passes_equal_a_clean_build(scratch):
    for seed in range(12):
        live(seed, scratch, of_passes=True)


def test_a_skipped_stages_file_goes_even_if_the_next_stage_gives_the_same(scratch):
    history = History(1, scratch / "skipping")
    for loud in ("true", "false"):
        history.change({"targets.toml": f"near = {{loud = {loud}, parts = 2}}\nfar = {{loud = false, parts = 2}}"})
        history.build_all()
        assert (scratch / "skipping/workspace/build/one/near/loud.txt").exists() == (loud == "true")
        assert (scratch / "skipping/workspace/build/one/near/part-0.bin").read_text() == "11"


def key_without_tools(action):
    return digest_bytes(msgspec.json.encode(msgspec.structs.replace(action, tools={})))


def holds_without_sources(probes, observed):
    return all(question.startswith("source:") or probes.answer(question) == was for question, was in observed.items())


def test_a_history_finds_an_edit_to_a_tool_that_goes_unseen(scratch, monkeypatch):
    history = History(5, scratch / "editing")
    history.change({})
    history.build_all()
    monkeypatch.setattr(Probes, "hold", holds_without_sources)
    history.change({"toy_tool/marks/end.py": "END = '!'"})
    with pytest.raises(StaleError):
        history.build_all()


BUGS = {
    "what a stage read is not checked": (Probes, "hold", lambda probes, observed: True),
    "a tool is not in the key": (Action, "key", key_without_tools),
    "a file in build/ is trusted": (BuildFolder, "_intact", lambda folder, below, stamp, wanted: bool(stamp.files)),
    "later files are not withdrawn": (BuildFolder, "_withdraw", lambda folder, below, outdated: None),
    "a damaged blob is trusted": (Store, "holds", lambda store, digest: os.path.exists(store.blob_path(digest))),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_staleness_bug_is_found(scratch, monkeypatch, bug):
    monkeypatch.setattr(*BUGS[bug])
    with pytest.raises(StaleError):
        for seed in range(200):
            live(seed, scratch)
