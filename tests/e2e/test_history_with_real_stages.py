"""After any history of edits, reverts, kills, damage and overlapping runs, a build equals one from nothing.

This is one history with the real stages; HISTORY_SEEDS=20 tries more. engine/test_histories.py has many with toys.
"""

import os
import random
import shutil
import time

import pytest

SELECTORS = ("test:board", "test:tosa-fp")
CHOICES = {
    "operator": ["+", "*", "-"],
    "size": [4, 6],
    "comment": ["", "# a remark\n"],
    "fault": ["", "", "", ", 1 / 0"],
    "helper": [1, 2],
    "data": [3, 4],
    "macs": [32, 128, 256],
    "parent": ["u55", "u55-a16w8"],
}


def write_sources(space, state):
    space.model(
        f"""{state["comment"]}from _helper import OFFSET
CASES = {{
    "first": Case(lambda x: x {state["operator"]} OFFSET, lambda: (torch.randn({state["size"]}){state["fault"]})),
    "second": Case(lambda: nn.Linear(4, 2), lambda: torch.randn(1, 4) * float(open("gain.txt").read())),
}}
"""
    )
    space.write("models/_helper.py", f"OFFSET = {state['helper']}")
    space.write("gain.txt", str(state["data"]))
    board = f'extends = "{state["parent"]}"\n[ethos_u]\naccelerator = "ethos-u55-{state["macs"]}"'
    space.write("targets/board.toml", board)


def damage(draw, paths):
    for path in draw.sample(paths, min(len(paths), draw.randint(1, 12))):
        content = bytearray(path.read_bytes())
        kind = draw.choice(["delete", "truncate", "flip"])
        if kind == "delete" or not content:
            path.unlink()
        elif kind == "truncate":
            path.write_bytes(content[: len(content) // 2])
        else:
            content[draw.randrange(len(content))] ^= 1 << draw.randrange(8)
            path.write_bytes(content)


def files_in(folder, pattern):
    return sorted(path for path in folder.glob(pattern) if path.is_file())


class History:
    def __init__(self, space, seed):
        self.space, self.draw = space, random.Random(seed)
        self.states = [{name: values[0] for name, values in CHOICES.items()}]
        write_sources(space, self.states[-1])

    def edit(self):
        name = self.draw.choice(list(CHOICES))
        self.move_to(self.states[-1] | {name: self.draw.choice(CHOICES[name])})

    def revert(self):
        self.move_to(self.draw.choice(self.states))

    def move_to(self, state):
        self.states.append(state)
        write_sources(self.space, state)

    def build_part(self):
        self.space.doit(self.draw.choice(["export", "quantize:board", "lower:board", *SELECTORS]), status=None)

    def kill(self):
        self.edit()
        process = self.space.start(*SELECTORS)
        time.sleep(self.draw.uniform(0.2, 2))
        process.kill()
        process.communicate()

    def edit_during_a_run(self):
        self.edit()
        process = self.space.start(*SELECTORS)
        time.sleep(self.draw.uniform(0.2, 1))
        self.edit()
        assert "Traceback" not in process.communicate()[0]

    def two_at_once(self):
        self.edit()
        processes = [self.space.start(*SELECTORS) for _ in range(2)]
        for process in processes:
            output, _ = process.communicate()
            assert process.returncode == (2 if self.states[-1]["fault"] else 0), output

    def damage_cache(self):
        damage(self.draw, files_in(self.space.cache, "v1/[acm]*/**/*"))

    def damage_build_folder(self):
        damage(self.draw, files_in(self.space / "build", "**/*"))

    def collect(self):
        self.space.doit("gc", "--max-size", str(self.draw.randrange(100_000)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORY_SEEDS", "1"))))
def test_every_history_ends_like_a_clean_build(space, tmp_path, seed):
    history = History(space, seed)
    events = [history.edit, history.revert, history.build_part, history.kill, history.edit_during_a_run]
    events += [history.two_at_once, history.damage_cache, history.damage_build_folder, history.collect]
    space.doit(*SELECTORS)
    for _ in range(2):
        for event in history.draw.sample(events, len(events)):
            event()
        lived = space.doit(*SELECTORS, status=None)
        clean = space.copy(tmp_path / "clean", tmp_path / "clean cache")
        assert lived.report["results"] == clean.doit(*SELECTORS, status=lived.status).report["results"]
        assert space.built_files() == clean.built_files()
        shutil.rmtree(clean.root)
        shutil.rmtree(clean.cache)
