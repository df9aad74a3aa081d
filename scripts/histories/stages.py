"""The toy stages. Each gives other bytes for any change to what it reads, so that no stale output can look right."""

import ctypes
import functools
import importlib
import os
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.histories import tool
from toolchain.engine.job import Job


def read(job: Job) -> None:
    """Follows the lines of a source file, as `export` runs a model. Only observation knows what that reads."""
    words, lines = [], Path(job.params(dict[str, str])["path"]).read_text().splitlines()
    for verb, _, subject in (line.partition(" ") for line in lines):
        if verb == "crash":
            raise ValueError("the source says so")
        if verb != "#":
            words.append(_READERS[verb](subject))
    job.write("text.txt", " ".join(words).encode())
    job.write_json("lines.json", len(lines))


def _read_in_c(path: str) -> str:
    descriptor = ctypes.CDLL(None).open(path.encode(), os.O_RDONLY)
    return os.read(descriptor, 99).decode() if descriptor >= 0 else "absent"


def _read_in_scratch(bring: Callable[[str, str], object], path: str) -> str:
    """Brings the file into a temporary folder, and reads it there under yet another name."""
    with tempfile.TemporaryDirectory(dir="..") as folder:
        try:
            bring(os.path.abspath(path), f"{folder}/first")
            os.rename(f"{folder}/first", f"{folder}/second")
            return Path(folder, "second").read_text()
        except FileNotFoundError:
            return "absent"


def _error_of(call: Callable[[str], object], path: str) -> str:
    try:
        call(path)
    except OSError as error:
        return type(error).__name__
    return "none"


_READERS: dict[str, Callable[[str], str]] = {
    "word": str,
    "file": lambda path: Path(path).read_text() if os.path.exists(path) else "absent",
    "folder": lambda path: ",".join(sorted(os.listdir(path))),
    "variable": lambda name: os.environ.get(name, "unset"),
    "native": _read_in_c,
    "threads": lambda paths: ",".join(ThreadPoolExecutor(2).map(_READERS["file"], paths.split())),
    "shell": lambda path: subprocess.run(["cat", path], capture_output=True, text=True).stdout,
    "link": lambda path: _READERS["file"](os.path.realpath(path)),
    "made": lambda path: os.makedirs(path, exist_ok=True) or _READERS["folder"](path),
    "symlink": functools.partial(_read_in_scratch, os.symlink),
    "hardlink": functools.partial(_read_in_scratch, os.link),
    "copy": functools.partial(_read_in_scratch, shutil.copy),
    "mkdir": functools.partial(_error_of, os.mkdir),
    "create": functools.partial(_error_of, lambda path: Path(path).open("x").close()),
    "rmdir": functools.partial(_error_of, os.rmdir),
}


def shout(job: Job) -> None:
    change = importlib.import_module(tool.NAME).shout if job.params(bool) else str.upper
    job.write("loud.txt", change(job.inputs["text.txt"].read_text()).encode())


def split(job: Job) -> None:
    """Its number of files varies. It also depends on a constant, and on a tool that is in its key."""
    text = job.inputs["text.txt"].read_bytes() + job.inputs["table"].read_bytes() + os.environb[b"TOY_TOOL"]
    parts = job.params(int)
    for number in range(parts):
        job.write(f"part-{number}.bin", text[number::parts])


def join(job: Job) -> None:
    joined = b"|".join(job.read_numbered("part-N.bin"))
    job.write("joined.txt", joined)
    job.write_json("checksum.json", zlib.crc32(joined))


def probe(job: Job) -> None:
    job.write_json("checksum.json", zlib.crc32(job.inputs["joined.txt"].read_bytes(), job.params(int)))
