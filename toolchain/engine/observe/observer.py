"""Turns what a user's code was seen to do into the questions that its record depends on, and their answers."""

import json
import os
import re
import socket
import sys
from typing import NamedTuple

from toolchain.engine.cache.own_code import PACKAGE, PACKAGE_FOLDER
from toolchain.engine.cache.packages import installed_folders, is_installed
from toolchain.engine.observe.accesses import Access, Accesses
from toolchain.engine.observe.probes import Probes
from toolchain.engine.observe.python_hooks import PythonHooks
from toolchain.engine.observe.supervisor import Supervised
from toolchain.engine.observe.system_paths import OF_THE_SYSTEM, PYTHONS_FOLDERS
from toolchain.spec.source_code import View

_QUESTIONS = {"read": "file", "lookup": "file", "claim": "file", "listing": "folder", "link": "link"}


class Observation(NamedTuple):
    answers: dict[str, str]
    is_reliable: bool
    """Nothing changed while it was read, and nothing is known to have been read unseen."""
    limitation: str | None
    """Why system calls were not observed, if they were not."""


class Observer:
    def __init__(self, probes: Probes, keyed_packages: tuple[str, ...], store: str, scratch: str) -> None:
        self.probes = probes
        self._root = os.path.join(probes.root, "")
        self._keyed_packages = keyed_packages
        self._own_folders = tuple(os.path.join(folder, "") for folder in (PACKAGE_FOLDER, store))
        self._temporary_folders = ("/tmp/", "/dev/shm/", os.path.join(os.environ.get("TMPDIR") or "/tmp", ""))
        self._asked: set[str] = set()
        # A file, so that what forked workers ask reaches us too.
        self._questions = open(os.path.join(scratch, "questions"), "a+b", buffering=0)  # noqa: SIM115
        self._limitation: str | None = None
        self._supervised: Supervised | None = None
        self._variables = dict(os.environ)

    def start(self, channel: socket.socket) -> None:
        """`channel` leads to the fork server."""
        try:
            if os.environ.get("LOWERIT_OBSERVE") == "python":
                raise OSError("LOWERIT_OBSERVE is python")
            self._supervised = Supervised(channel)
        except OSError as error:
            self._limitation = str(error)
        self._seen_in_python = Accesses()
        self._hooks = PythonHooks(self._keyed_packages, self._ask, None if self._supervised else self._seen_in_python)
        self._hooks.start()

    def stop(self) -> Accesses:
        self._hooks.stop()
        return self._supervised.accesses() if self._supervised else self._seen_in_python

    def observation(self, accesses: Accesses, view: View | None) -> Observation:
        """With a `view`, the record depends only on that much of the Python files that were run."""
        os.environ.clear()
        os.environ.update(self._variables)  # The model may have changed them.
        self._questions.seek(0)
        questions = {json.loads(line) for line in self._questions.read().splitlines()}
        questions |= {f"package:{name}" for name in _packages_of(accesses.installed) - {*self._keyed_packages}}
        self._hooks.users_paths |= accesses.behind_own_links
        inputs = [access for access in accesses.inputs() if self._is_input(access)]
        reads = (access for access in inputs if access.kind == "read")
        only_run = {read.path for read in reads if read.count <= self._hooks.code_reads[read.path]}
        for access in inputs:
            kind = _QUESTIONS[access.kind]
            kind = view if view and kind == "file" and access.path in only_run else kind
            questions.update(f"{kind}:{spelling}" for spelling in self._spellings(access.path, accesses))
        answers = {question: self.probes.answer(question) for question in sorted(questions)}
        # It comes after the answers, so that they are of the state that the model saw.
        is_steady = all(map(accesses.is_steady, inputs))
        is_complete = accesses.is_complete and (self._supervised is not None or not self._may_have_read_unseen())
        return Observation(answers, is_steady and is_complete, self._limitation)

    def _ask(self, question: str) -> None:
        if question not in self._asked:
            self._asked.add(question)
            self._questions.write(json.dumps(question).encode() + b"\n")

    def _is_input(self, access: Access) -> bool:
        path = f"{access.path}/"
        if path.startswith(self._own_folders) or "/__pycache__/" in path:
            return False
        if access.kind == "listing" and self._supervised and access.count <= self._hooks.import_listings[access.path]:
            return False
        if access.kind == "claim" and access.count <= self._hooks.idle_claims[access.path]:
            return False
        if access.kind in ("lookup", "claim") and self._root.startswith(path):
            return False
        if path.startswith(self._root) or access.path in self._hooks.users_paths:
            return True
        if OF_THE_SYSTEM.match(path) or path.startswith(PYTHONS_FOLDERS):
            return False
        if access.kind == "claim":  # Native code and other programs make temporary files under random names.
            return bool(access.state) or (access.by_subprocess and not path.startswith(self._temporary_folders))
        # torch looks for its own caches and for compilers. A file that is there may be about to be read.
        return access.kind != "lookup" or access.by_subprocess or access.state not in ("", "folder")

    def _spellings(self, path: str, accesses: Accesses) -> list[str]:
        """How another checkout must look for the path. Where we cannot tell, both ways have to agree."""
        if f"{path}/".startswith(self._root):
            return [path[len(self._root) :]]
        relative = os.path.relpath(path, self._root)
        if accesses.climbed_from.get(path, "").startswith(self._root):
            return [relative]
        # A neighbour may have been found through `__file__`, which is unlikely of /usr or of ~/.cache.
        is_neighbour = os.path.commonpath([path, self._root]) != "/" and not re.match(r"(\.\./)+\.[^.]", relative)
        return [path, relative] if is_neighbour else [path]

    def _may_have_read_unseen(self) -> bool:
        """Without system calls, any library beyond the stage's own tools may read files in native code."""
        files = (str(getattr(sys.modules.get(name), "__file__", "")) for name in self._hooks.users_packages)
        return self._hooks.has_unseen_reader or any(is_installed(file) or file.endswith(".so") for file in files)


def _packages_of(paths: set[str]) -> set[str]:
    folders = [folder for folder in installed_folders() if folder.endswith("-packages/")]
    names = {path[len(folder) :].partition("/")[0] for path in paths for folder in folders if path.startswith(folder)}
    modules = {name.partition(".")[0] if name.endswith((".py", ".so")) else name for name in names}
    return {name for name in modules if name.isidentifier()} - {PACKAGE, "__pycache__"}
