"""What the stages of `doit shrink` take and give."""

from msgspec import Struct

from toolchain.spec.expect import Blame, Expect
from toolchain.spec.params import Build


class Reduction(Struct, frozen=True):
    """The parameters of the reduce stage: a part of the exported graph, at smaller sizes."""

    dropped: tuple[str, ...] = ()
    sizes: tuple[tuple[int, int], ...] = ()
    """Pairs of a size and the one that replaces it, in whichever tensor or shape it stands."""
    own_weights: bool = False


class Reduced(Struct, frozen=True):
    """The report of the reduce stage."""

    layers: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    """The sizes that its inputs and weights had in the exported graph."""
    problem: str | None = None
    """Why it is no model, as when its sizes do not fit each other."""


class Failure(Struct, frozen=True):
    """Either a check's blame, or the stage that crashed."""

    blame: Blame | None = None
    stage: str | None = None
    raised: str | None = None
    message: str = ""
    bad_pass: str | None = None


class Shrunk(Struct, frozen=True):
    """The parameters of the shrink stage."""

    reduction: Reduction
    failure: Failure
    needs_rewrites: bool
    """The failure goes away with `rewrites = false`, so it may be ours."""
    target: str
    expect: Expect
    build: Build
    tools: dict[str, str]
