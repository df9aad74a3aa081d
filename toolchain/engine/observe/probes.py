"""Questions that an action may turn out to depend on, and their answers today.

A question is `file:PATH`, `folder:PATH`, `link:PATH`, `env:NAME` or `package:NAME`. For a Python file that was only
run, it is `code:PATH` or `model:PATH` (see spec/source_code.py). A relative path starts at the workspace, so another
checkout gives the same answers. Values of variables are kept only as digests.
"""

import functools
import os
import re
import stat
import sys

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.digests import Memo, digest_lines
from toolchain.engine.cache.packages import ABSENT, Packages
from toolchain.engine.observe.environment import visible_variables
from toolchain.spec import source_code
from toolchain.spec.source_code import SourceCode, View

EVERY_VARIABLE = "*"
QUESTION = r"(file|code|model|folder|link|env|package):"
OF_A_FILE = ("file:", "code:", "model:")
_PARSER = os.path.join(os.path.dirname(source_code.__file__), "source_parsing.py")
_NOT_DATA = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")
_IN_WORDS = {
    "file": "{}",
    "code": "{}",
    "model": "{}",
    "folder": "the listing of {}/",
    "link": "the link {}",
    "env": "the variable {}",
    "package": "the package {}",
}


def is_data(path: str) -> bool:
    """False for what the kernel makes up as it is read."""
    return not _NOT_DATA.match(path)


def listing_of(folder: str) -> str:
    entries = (entry for entry in os.scandir(folder) if entry.name != "__pycache__")
    return digest_lines(sorted(entry.name + "/" * entry.is_dir() for entry in entries))


def describe_limitation(limitation: str) -> str:
    return (
        f"what models read was observed only in Python, since {limitation}; "
        "a model that may read files in native code or a subprocess is exported again in every run"
    )


def describe_question(question: str) -> str:
    kind, _, subject = question.partition(":")
    return _IN_WORDS[kind].format(subject)


class Probes:
    def __init__(self, root: str, memo: Memo, packages: Packages, known: dict[str, str] | None = None) -> None:
        self.root = root
        self._memo = memo
        self.packages = packages
        self._answers = dict(known or {})
        self.code = functools.cache(self._code)

    def hold(self, observed: dict[str, str]) -> bool:
        return all(self.answer(question) == answer for question, answer in observed.items())

    def answer(self, question: str) -> str:
        """Each question is asked once, so one build sees one state of the world."""
        if question not in self._answers:
            kind, _, subject = question.partition(":")
            ask = {
                "file": self._file,
                "code": lambda path: self.code(path, "code").digest,
                "model": lambda path: self.code(path, "model").digest,
                "folder": self._folder,
                "link": self._link,
                "env": _variable,
                "package": self._package,
            }[kind]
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

    def _code(self, subject: str, view: View) -> SourceCode:
        path = os.path.join(self.root, subject)
        if not (path.endswith(".py") and os.path.isfile(path) and os.access(path, os.R_OK)):
            return SourceCode(self.answer(f"file:{subject}"))

        def parse() -> bytes:
            from toolchain.spec.source_parsing import read_code

            return msgspec.json.encode(read_code(files.read(path) or b"", view))

        stats = [(one, os.stat(one)) for one in (path, _PARSER)]
        return msgspec.json.decode(self._memo.recall(f"{view} {sys.version} {path}", stats, parse), type=SourceCode)

    def _folder(self, subject: str) -> str:
        return listing_of(os.path.join(self.root, subject))

    def _link(self, subject: str) -> str:
        return digest_lines([self._from_root(os.readlink(os.path.join(self.root, subject)))])

    def _package(self, name: str) -> str:
        if name in self.packages.watched:
            return self.packages.identity(name)
        # Outside site-packages, its files are observed as they are imported, so only its place has to be asked.
        places = [self._from_root(path) for path in self.packages.source_paths(name)]
        return self.packages.wheels.get(name, ABSENT) + (f" in {digest_lines(places)[:24]}" if places else "")

    def _from_root(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, ""))


def _variable(name: str) -> str:
    variables = visible_variables()
    if name == EVERY_VARIABLE:
        return digest_lines(sorted(variables))
    return digest_lines([name, variables[name]]) if name in variables else ABSENT
