"""What each stage's task shows in build/, and which other files it outdates. Both follow from the pipeline."""

import functools
from collections.abc import Iterable

from toolchain.config.stage import Stage
from toolchain.engine import files
from toolchain.engine.graph.step import declared_name
from toolchain.engine.graph.task import Layout
from toolchain.pipeline import PIPELINE
from toolchain.runners.table import RUNNERS
from toolchain.spec.listing import CASES_FILE, cases_by_folder
from toolchain.spec.names import folder_of


def label_of(goals_file: str) -> str:
    """The label under which a file that a goal writes is stamped, as if a stage had made it."""
    return goals_file.partition(".")[0]


def shown_by(stages: Iterable[Stage]) -> frozenset[str]:
    """The labels, files and subfolders of these stages, as `Layout.outdates` takes them."""
    names: set[str] = set()
    for stage in stages:
        names |= {stage.name, *stage.shows, *([f"{stage.subfolder}/"] if stage.subfolder else [])}
        names |= _goals_file(stage)
    return frozenset(names)


def _goals_file(stage: Stage) -> set[str]:
    return {stage.goal_writes, label_of(stage.goal_writes)} if stage.goal_writes else set()


RESULT = label_of("result.json")
ALL_OF_A_CASE = shown_by(stage for stage in PIPELINE.stages if stage.per != "model")


def is_reserved(build: str, targets: Iterable[str], path: str) -> bool:
    """Whether a task would put a file or a stamp at this path below build/. Any other place is the user's."""
    *folders, name = path.removesuffix("/").split("/")
    below_case, known = folders[2:], set(map(folder_of, targets))
    runners = ([], *([name] for name in RUNNERS))
    match below_case:
        case [] | ["_sweep"]:
            per = "case" if len(folders) == 2 else None
        case ["_sweep", lowered_for, *below] if lowered_for.rpartition(".")[0] in known and below[1:] in runners:
            per = "target"
        case [target, *below] if target in known and below in runners:
            per = "target"
        case _:
            return False
    names = shown_by(stage for stage in PIPELINE.stages if stage.per == per)
    if name[0] == ".":  # A stamp may have come with a copy of a case's folder.
        return len(folders) < 2 or folders[1] in cases_by_folder(files.read(f"{build}/{folders[0]}/{CASES_FILE}"))
    return declared_name(name) + "/" * path.endswith("/") in names


@functools.cache
def layout_of(stage: Stage, skipped: tuple[Stage, ...] = ()) -> Layout:
    """`skipped` are the stages before it that this target does not run, but may have run with other settings."""
    own_files = frozenset(stage.files())
    if stage.subfolder:
        return Layout(stage.name, unread=own_files, subfolder=stage.subfolder)
    skipped = tuple(earlier for earlier in skipped if earlier.per == stage.per)
    outdates = shown_by([*PIPELINE.made_from(stage), *skipped])
    if stage.goal_writes:
        outdates |= _goals_file(stage) | ({RESULT} if stage.per == "target" else set())
    # Targets that do not run a case's optional stage lie below its folder too, and must keep their files.
    if stage.per == "case" and stage.when:
        outdates = frozenset()
    read = {*stage.shows, *(name for other in PIPELINE.stages for name in other.taken), *(stage.report or ())[:1]}
    excludes = frozenset(name for earlier in skipped for name in earlier.shows)
    return Layout(stage.name, frozenset(stage.shows), outdates, own_files - read, excludes=excludes)
