"""Questions that an action may turn out to depend on, and their answers today.

A question is `file:PATH`, `folder:PATH`, `env:NAME` or `package:NAME`. A relative path starts at the workspace,
so another checkout gives the same answers. Values of variables are kept only as digests.
"""

import os
import stat

from toolchain.engine.cache.digests import Memo, digest_lines
from toolchain.engine.cache.packages import ABSENT, Packages
from toolchain.engine.observe.environment import visible_variables

EVERY_VARIABLE = "*"
QUESTION = r"(file|folder|env|package):"
_IN_WORDS = {"file": "{}", "folder": "the listing of {}/", "env": "the variable {}", "package": "the package {}"}


def describe_question(question: str) -> str:
    kind, _, subject = question.partition(":")
    return _IN_WORDS[kind].format(subject)


class Probes:
    def __init__(self, root: str, memo: Memo, packages: Packages) -> None:
        self.root = root
        self._memo = memo
        self.packages = packages
        self._answers: dict[str, str] = {}

    def hold(self, observed: dict[str, str]) -> bool:
        return all(self.answer(question) == answer for question, answer in observed.items())

    def answer(self, question: str) -> str:
        """Each question is asked once, so one build sees one state of the world."""
        if question not in self._answers:
            kind, _, subject = question.partition(":")
            ask = {"file": self._file, "folder": self._folder, "env": _variable, "package": self._package}[kind]
            try:
                self._answers[question] = ask(subject)
            except (FileNotFoundError, NotADirectoryError):
                self._answers[question] = ABSENT
            except (OSError, ValueError) as error:
                self._answers[question] = type(error).__name__
        return self._answers[question]

    def _file(self, subject: str) -> str:
        path = os.path.join(self.root, subject)
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return self._memo.file(path, status)
        return "folder" if stat.S_ISDIR(status.st_mode) else "special"

    def _folder(self, subject: str) -> str:
        return digest_lines(sorted(set(os.listdir(os.path.join(self.root, subject))) - {"__pycache__"}))

    def _package(self, name: str) -> str:
        # The source of any other package that is not a wheel is observed file by file as it is imported.
        if name in self.packages.watched:
            return self.packages.identity(name)
        return self.packages.wheels.get(name, ABSENT)


def _variable(name: str) -> str:
    variables = visible_variables()
    if name == EVERY_VARIABLE:
        return digest_lines(sorted(variables))
    return digest_lines([name, variables[name]]) if name in variables else ABSENT
