"""All that the tools in one process have imported and read, from which a record takes what its stage depends on.

A stage finds its modules loaded, and perhaps a variable read and remembered, by the fork server or an earlier action.
So uses are kept from the server's start on, each under the module that made it, and a stage depends on those of every
module that it imports, at any depth. Once one of their answers has changed, the process must run no more actions.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractContextManager

from toolchain.engine.cache.digests import Memo
from toolchain.engine.cache.packages import FolderCode, Packages
from toolchain.engine.observe.accesses import state_of
from toolchain.engine.observe.function_use import FunctionUse
from toolchain.engine.observe.probes import Probes, functions_question, joined_sources, parts_of, source_question
from toolchain.engine.observe.tool_hooks import NO_FOLDER, ToolHooks, Use

_CHANGED = "changed while in use"
_QUICK_TO_ASK = ("env:", "file:", "folder:")


class ToolUse:
    def __init__(
        self, packages: Packages, declared: Iterable[str], fixed_variables: Iterable[str], by_function: Iterable[str]
    ) -> None:
        self.packages = packages
        self._hooks = ToolHooks(packages, declared, fixed_variables)
        self._hooks.install()
        self._functions = FunctionUse(packages, by_function, self._hooks.note_function)
        self._functions.install()
        self._code: dict[str, FolderCode] = {}
        """For each question about a folder that is divided into functions, its code as it was loaded."""
        self._of_the_base: set[str] | None = None
        self._imports: defaultdict[str, set[str]] = defaultdict(set)
        self._questions: defaultdict[str, set[str]] = defaultdict(set)
        self._answers: dict[str, str] = {}
        """For each question, the answer that held when this process first depended on it."""
        self._reached: dict[str, set[str]] = {}
        self._new: list[Use] = []

    @property
    def is_steady(self) -> bool:
        return _CHANGED not in self._answers.values()

    def noting(self, stage: str, *, ignored: str | None = None, is_observed: bool = False) -> AbstractContextManager:
        self._variables = dict(os.environ)  # A tool may change them.
        self._functions.ran.process = os.getpid()
        return self._hooks.noting(stage, self._new, ignored=ignored, is_observed=is_observed)

    def has_left_no_state(self) -> bool:
        return self._functions.has_left_no_state()

    def end_action(self, *, is_known_clean: bool = False) -> None:
        self._functions.end_action(is_known_clean=is_known_clean)

    def keep_as_base(self, *, may_reload: bool) -> None:
        """What was used so far stays loaded when the rest is imported anew."""
        self._of_the_base = set(self._answers) if may_reload else None

    def is_cured_by_reloading(self, outdated: Iterable[str]) -> bool:
        """A variable is not, since it may differ between clients that run at the same time."""
        kept = self._of_the_base
        return kept is not None and all(asked.startswith("source:") and asked not in kept for asked in outdated)

    def note_opened_by_programs(self, stage: str, paths: Iterable[str]) -> None:
        self._new += self._hooks.opened_by_programs(stage, paths)

    def settle(self, memo: Memo, since_ns: int, root: str = "") -> None:
        """Answers the questions that were just noted. A tool's file must have been at rest since the given time."""
        uses, self._new, probes = self._new, [], self._probes(memo, self._variables, root)
        written = {use.subject for use in uses if use.kind == "written"}
        for use in uses:
            if use.kind == "import":
                self._add(self._imports[use.module], use.subject)
            elif use.kind == "ran":
                self._functions.ran[use.subject] = None
            elif use.kind == "question" or (use.kind == "stray" and use.path not in written and not _is_gone(use)):
                self._add(self._questions[use.module], use.subject)
                if use.subject not in self._answers:
                    self._ask(use.subject, probes)
                if use.path and _has_changed(use, since_ns):
                    self._answers[use.subject] = _CHANGED

    @property
    def count_of_questions(self) -> int:
        return len(self._answers)

    def outdated(self, memo: Memo, *, checked: int, known_parts: dict[str, str]) -> list[str]:
        """The questions whose answers have changed. Sources are slow to ask, so the `checked` oldest are trusted."""
        probes, numbered = self._probes(memo, dict(os.environ)), enumerate(self._answers)
        probes.packages.known_parts, probes.packages.wheels = known_parts, self.packages.wheels
        asked = (question for number, question in numbered if number >= checked or question.startswith(_QUICK_TO_ASK))
        return [question for question in asked if probes.answer(question) != self._answers[question]]

    def observed(self, stage: str, keyed_packages: Iterable[str]) -> dict[str, str]:
        """What a record of the stage depends on, besides the packages that are in its key."""
        questions = self.questions_of(stage) - {f"package:{name}" for name in keyed_packages}
        ran = {*self._functions.ran}
        called = (source_question(*key.rpartition("/")[0].split("/", 1)) for key in ran)
        questions |= self._code.keys() & set(called)
        ran |= self._functions.lasting
        return joined_sources(dict(self._narrowed(question, ran) for question in sorted(questions)))

    def _ask(self, question: str, probes: Probes) -> None:
        self._answers[question] = probes.answer(question)
        package, parts = parts_of(question)
        # A part with a dot is a file that was read as data, or a folder that another program used.
        if parts and self._functions.covers(f"{package}/{parts[0]}") and "." not in parts[0]:
            self._code[question] = probes.packages.code(package, parts[0])

    def _narrowed(self, question: str, ran: set[str]) -> tuple[str, str]:
        if (code := self._code.get(question)) is None or self._answers[question] == _CHANGED:
            return question, self._answers[question]
        package, (folder,) = parts_of(question)
        return functions_question(package, folder, mask := code.mask_of(ran)), code.digest(mask)

    def questions_of(self, stage: str) -> set[str]:
        if stage not in self._reached:
            seen, pending = {stage}, [stage]
            while pending:
                module = pending.pop()
                found = {module.rpartition(".")[0], *self._imports.get(module, ())} - seen
                pending += found
                seen |= found
            self._reached[stage] = {question for module in seen for question in self._questions.get(module, ())}
        return self._reached[stage]

    def _add(self, known: set[str], subject: str) -> None:
        if subject not in known:
            known.add(subject)
            self._reached.clear()

    def _probes(self, memo: Memo, variables: dict[str, str], root: str = "") -> Probes:
        return Probes(root, memo, Packages(memo, self.packages.watched, self.packages.search_path), variables)


def _is_gone(use: Use) -> bool:
    """Whether a stray path was a temporary folder, or lay in one."""
    folder = use.path if use.state and use.subject.startswith("folder:") else os.path.dirname(use.path)
    was_folder = use.state == "folder" and not os.path.isdir(use.path)
    return was_folder or (use.state != NO_FOLDER and not os.path.isdir(folder))


def _has_changed(use: Use, since_ns: int) -> bool:
    if use.kind == "stray":
        state = state_of("listing" if use.subject.startswith("folder:") else "read", use.path)
        return state != use.state.removeprefix(NO_FOLDER)
    try:
        return since_ns < os.stat(use.path).st_ctime_ns <= time.time_ns() and not os.path.isdir(use.path)
    except OSError:
        return False
