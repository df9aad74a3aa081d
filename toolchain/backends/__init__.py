"""The kinds of target. Each is a record in a module of its own, and table.py lists them.

Planning reads the records, so a module here imports ExecuTorch only inside the function that needs it.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from msgspec import Struct

from toolchain.spec.params import Compile, Dialect
from toolchain.spec.target import Backend as BackendName
from toolchain.spec.target import TargetConfig


class Backend(Struct, frozen=True, kw_only=True):
    name: BackendName
    sections: tuple[str, ...]
    """The sections and keys of a target file that only some backends take, and this one does."""
    has_portable_kernels_only: bool = False
    """The backend's programs go to a microcontroller, whose runtime has fewer CPU kernels than the host's."""
    problems: Callable[[TargetConfig], Iterator[tuple[str, str]]]
    """Yields the key and a sentence for each setting that it cannot follow."""
    dialect: Callable[[TargetConfig, Collection[str]], Dialect]
    """Also takes the precisions of the layers."""
    compile: Callable[[TargetConfig, Dialect], Compile] | None
    """None if the TOSA itself is the product."""
    compile_spec: Callable[[Compile], Any]
    """Makes ExecuTorch's ArmCompileSpec."""
    compiler_remedy: str = ""
    """What to tell a user whose layer it compiles wrongly. `{avoid}` stands for a way around that layer."""
    quantizer: str
    """The name of ExecuTorch's quantizer class for it."""
    doctor: tuple[str, str]
    """The built-in target on which `doit doctor` tries it, and the title of that row."""
