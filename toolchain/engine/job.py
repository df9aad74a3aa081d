"""What a stage sees of the engine: input files, parameters and a folder for outputs."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from toolchain.engine.workers.parallel import Cores
from toolchain.engine.workers.protocol import OnProgress, Progress
from toolchain.spec.errors import BadPass
from toolchain.spec.source_code import SourceCode, View

Value = TypeVar("Value")
_REPORT_SECONDS = 1


class Job:
    def __init__(
        self,
        params: bytes,
        inputs: dict[str, str],
        outputs: str,
        timeout: float,
        cores: Cores | None = None,
        on_progress: OnProgress = lambda progress: None,
    ) -> None:
        self._params = params
        self.inputs = {name: Path(path) for name, path in inputs.items()}
        self.outputs = Path(outputs)
        self.timeout = timeout
        self._cores = cores or Cores()
        self._on_progress = on_progress
        self.cacheable = True
        """Cleared by a stage whose outputs say only that something is missing on this machine today."""
        self.is_private = False
        """Set by a stage that may read private files, whose names and digests its record would show."""
        self.view_of_code: View | None = None
        """Set by a stage that runs a user's Python files, and whose outputs hold ranks in place of their lines."""
        self.read_code: Callable[[str, View], SourceCode] = lambda path, view: SourceCode("")
        """An observed stage gets one that gives the very ranks which the client will look up."""
        self.subject: tuple[str, int] | None = None
        """The file and line to name if the stage fails outside the user's code."""
        self.bad_pass: BadPass | None = None
        """Set by a stage that fails inside a pass of its tool."""

    def rank_of(self, path: str, line: int) -> int:
        return self.read_code(path, self.view_of_code).rank_of(line) if self.view_of_code else line

    def params(self, schema: type[Value]) -> Value:
        return msgspec.json.decode(self._params, type=schema)

    def read_json(self, name: str, schema: type[Value]) -> Value:
        return msgspec.json.decode(self.inputs[name].read_bytes(), type=schema)

    def read_optional_json(self, name: str, schema: type[Value]) -> Value | None:
        return self.read_json(name, schema) if name in self.inputs else None

    def read_numbered(self, name: str) -> list[bytes]:
        """The inputs that are declared together as, say, `part-N.bin`, from number 0 on."""
        names = (name.replace("-N.", f"-{number}.") for number in itertools.count())
        return [self.inputs[one].read_bytes() for one in itertools.takewhile(self.inputs.__contains__, names)]

    def counting(self, items: Iterable[Value], total: int, unit: str) -> Iterator[Value]:
        """Yields the items, and tells the user how far it has got once that takes long."""
        started = reported = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - reported >= _REPORT_SECONDS and done < total:
                self._on_progress(Progress(done, total, unit, (now - started) / done * (total - done)))
                reported = now

    def map(self, function: Callable[[Any], Value], items: Iterable[Any], total: int, unit: str) -> Iterator[Value]:
        """As `map` with `counting`, on all cores if that takes long. A call must not depend on those before it."""
        return self.counting(self._cores.map(function, items, total), total, unit)

    def write(self, name: str, data: bytes) -> None:
        (self.outputs / name).write_bytes(data)

    def write_json(self, name: str, value: object) -> None:
        self.write(name, msgspec.json.encode(value))
