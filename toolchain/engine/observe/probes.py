"""Questions that an action may turn out to depend on, and their answers today.

A question is `file:PATH`, `folder:PATH`, `link:PATH`, `env:NAME`, `package:NAME` or `date:`. For a Python file that
was only run, it is `code:PATH` or `model:PATH` (see spec/source_code.py). A relative path starts at the workspace, so
another checkout gives the same answers. `source:NAME//PART//PART` asks for files and folders of a package, wherever
that is installed, and `functions:NAME//FOLDER=MASK` for folders without the bodies of the functions that did not run.
Values of variables are kept only as digests.
"""

import functools
import os
import re
import stat
import sys
import time

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.digests import Memo, digest_bytes, digest_lines, signature
from toolchain.engine.cache.packages import ABSENT, Packages
from toolchain.engine.observe.environment import visible_variables
from toolchain.spec import source_code
from toolchain.spec.source_code import SourceCode, View

TODAY = "date:"
EVERY_VARIABLE = "*"
WHOLE_ENVIRONMENT = "env:"
"""The answer to this question is one digest of all variables, from which no single value can be guessed."""
# These say which terminal, login or cache a command came from, and differ without anybody having chosen so.
_OF_THE_SESSION = re.compile(r"(_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|WINDOWID|STY)$|(TERM|TMUX|SSH_|XDG_SESSION_|LOWERIT_)")
QUESTION = r"(file|code|model|folder|link|env|package|source|functions|date):"
OF_A_FILE = ("file:", "code:", "model:")
_PARSER = os.path.join(os.path.dirname(source_code.__file__), "source_parsing.py")
_BETWEEN_PARTS = "//"
_OF_PARTS = ("source", "functions")
_IN_WORDS = {
    "file": "{}",
    "code": "{}",
    "model": "{}",
    "folder": "the listing of {}/",
    "link": "the link {}",
    "env": "the variable {}",
    "package": "the package {}",
    "source": "the source of {}",
    "functions": "the source of {}",
    "date": "the date",
}


def names_data(answered: tuple[str, str]) -> bool:
    """Whether a question is about a file or folder that is there, other than code that was only run."""
    question, answer = answered
    return question.startswith(("file:", "folder:", "link:")) and answer not in (ABSENT, "folder")


def listing_of(folder: str) -> str:
    entries = (entry for entry in os.scandir(folder) if entry.name != "__pycache__")
    return digest_lines(sorted(entry.name + "/" * entry.is_dir() for entry in entries))


def source_question(package: str, part: str) -> str:
    return f"source:{package}{_BETWEEN_PARTS}{part}"


def parts_of(question: str) -> tuple[str, list[str]]:
    """The package that a question about sources names, and its files and folders. Other questions have none."""
    kind, _, subject = question.partition(":")
    package, *parts = subject.split(_BETWEEN_PARTS) if kind in _OF_PARTS else [""]
    return package, [part.rpartition("=")[0] if kind == "functions" else part for part in parts]


def functions_question(package: str, folder: str, mask: str) -> str:
    return f"functions:{package}{_BETWEEN_PARTS}{folder}={mask}"


def joined_sources(answers: dict[str, str]) -> dict[str, str]:
    """Makes one question of all those about parts of one package, so that a record stays short."""
    joined: dict[str, str] = {}
    packages: dict[str, dict[str, str]] = {}
    for question, answer in answers.items():
        if question.partition(":")[0] in _OF_PARTS:
            package, _, part = question.partition(_BETWEEN_PARTS)
            packages.setdefault(package, {})[part] = answer
        else:
            joined[question] = answer
    return joined | {
        _BETWEEN_PARTS.join([name, *parts]): _of_all([*parts.values()]) for name, parts in packages.items()
    }


def _of_all(answers: list[str]) -> str:
    return answers[0] if len(answers) == 1 else digest_lines(answers)


def describe_limitation(limitation: str) -> str:
    return (
        f"what models read was observed only in Python, since {limitation}; "
        "a model that may read files in native code or a subprocess is exported again in every run"
    )


def describe_question(question: str) -> str:
    kind, _, subject = question.partition(":")
    words = "the environment" if question == WHOLE_ENVIRONMENT else _IN_WORDS[kind]
    return words.format(subject.partition(_BETWEEN_PARTS)[0])


class Probes:
    def __init__(self, root: str, memo: Memo, packages: Packages, variables: dict[str, str] | None = None) -> None:
        """`variables` stand in for those of this process."""
        self.root = root
        self._memo = memo
        self.packages = packages
        self._variables = variables
        self.answer = functools.cache(self._answer)
        self.code = functools.cache(self._code)

    def hold(self, observed: dict[str, str]) -> bool:
        return all(self.answer(question) == answer for question, answer in observed.items())

    def _answer(self, question: str) -> str:
        """Each question is asked once, so one build sees one state of the world."""
        kind, _, subject = question.partition(":")
        ask = {
            "file": self._file,
            "code": lambda path: self.code(path, "code").digest,
            "model": lambda path: self.code(path, "model").digest,
            "folder": lambda path: listing_of(os.path.join(self.root, path)),
            "link": self._link,
            "env": lambda name: _variable(name, self._variables or visible_variables()),
            "source": self._source,
            "functions": self._functions,
            "package": self._package,
            "date": lambda _: time.strftime("%F"),
        }[kind]
        try:
            return ask(subject)
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except (OSError, ValueError) as error:
            return type(error).__name__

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

        # It goes by the content, since a file that was saved a moment ago is parsed by the client and its children.
        source, name = files.read(path) or b"", f"{view} {sys.version} {path}"
        state = f"{digest_bytes(source)} {signature(os.stat(_PARSER))}".encode()
        if (parsed := self._memo.read(name, state)) is None:
            from toolchain.spec.source_parsing import read_code

            self._memo.write(name, parsed := msgspec.json.encode(read_code(source, view)), state)
        return msgspec.json.decode(parsed, type=SourceCode)

    def _link(self, subject: str) -> str:
        return digest_lines([self._from_root(os.readlink(os.path.join(self.root, subject)))])

    def _source(self, subject: str) -> str:
        name, *parts = subject.split(_BETWEEN_PARTS)
        return _of_all([self.packages.part(name, part) for part in parts])

    def _functions(self, subject: str) -> str:
        name, *parts = subject.split(_BETWEEN_PARTS)
        masked = (part.rpartition("=") for part in parts)
        return _of_all([self.packages.digest_of_code(name, folder, mask) for folder, _, mask in masked])

    def _package(self, name: str) -> str:
        if name in self.packages.watched:
            return self.packages.identity(name)
        # Outside site-packages, its files are observed as they are imported, so only its place has to be asked.
        places = [self._from_root(path) for path in self.packages.source_paths(name)]
        return self.packages.wheels.get(name, ABSENT) + (f" in {digest_lines(places)[:24]}" if places else "")

    def _from_root(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, ""))


def _variable(name: str, variables: dict[str, str]) -> str:
    if not name:
        return digest_lines(
            sorted(f"{key}={text}" for key, text in variables.items() if not _OF_THE_SESSION.match(key))
        )
    if name == EVERY_VARIABLE:
        return digest_lines(sorted(variables))
    return digest_lines([name, variables[name]]) if name in variables else ABSENT
