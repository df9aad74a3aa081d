"""A seeded sample in which every file has each of its targets, and so each of its pipelines."""

import random
from dataclasses import dataclass
from pathlib import Path

import msgspec

from toolchain.spec.listing import CASES_FILE, Listing


@dataclass(frozen=True, order=True)
class Test:
    model: str
    case: str
    target: str
    is_rejection: bool
    """OpNotSupportedPipeline shares its targets with the other pipelines, but executes nothing."""
    unsupported: bool
    runs: bool
    id: str

    @property
    def selector(self) -> str:
        return f"test:{self.model}:{self.case}:{self.target}"


def listed_tests(folder: Path) -> list[Test]:
    tests = []
    for path in sorted(folder.glob(f"build/*/{CASES_FILE}")):
        for case in msgspec.json.decode(path.read_bytes(), type=Listing).cases:
            assert case.targets is not None
            is_rejection = bool(case.test and case.test.build and not case.test.assertions.closeness)
            unsupported = bool(case.test and case.test.unsupported)
            runs, name = not unsupported and case.expect.skip is None, case.test.id if case.test else ""
            tests.append(Test(path.parent.name, case.name, case.targets[0], is_rejection, unsupported, runs, name))
    return tests


def draw(tests: list[Test], size: int, seed: int) -> list[Test]:
    """Ranks each test by its own name, so that a change to one file leaves the rest of the sample as it was."""
    ranked = sorted(tests, key=lambda test: random.Random(f"{seed} {test.model} {test.case}").random())
    chosen = set({(test.model, test.target, test.is_rejection): test for test in reversed(ranked)}.values())
    others = [test for test in ranked if test not in chosen]
    return sorted([*chosen, *others[: max(0, size - len(chosen))]])
