"""The one record for every change that lowerit makes to a graph or to compiled code, and the driver that applies them.

Nothing changes until a match has succeeded, so the driver alone owns the order, what is left out and what is recorded.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal

from msgspec import Struct

from toolchain.spec.params import RuleChoice
from toolchain.spec.stage_reports import AppliedRewrite, Declined

Kind = Literal["rewrite", "refinement", "optimization", "workaround"]
Phase = Literal[
    "exported",
    "for-npu",
    "for-16-bits",
    "calibration",
    "calibrated",
    "quantized",
    "lowering",
    "forms",
    "tosa",
    "commands",
]
Change = Callable[[], Sequence[str] | None]
"""Makes the change that a match found. It may return the places that it changed, if they are not just the site."""
Found = Change | str | None
Match = Callable[[Any], Found]
"""Looks at a site, and changes nothing. It gives None for another form, and a reason for a form that it cannot help."""

PROOFS: dict[Kind, str] = {
    "rewrite": "Every build holds the changed graph to the values of the graph before it.",
    "refinement": "It changes only how values are rounded, and sees only calibration data. Other data then judges it.",
    "optimization": "It stays only where Vela's estimate and the commands both show a gain. It keeps every integer.",
    "workaround": "It stays only where probes need it. Its integers must equal the reference model's, with no hazard.",
}
EXECUTORCH, VELA = "ExecuTorch 1.6.0", "Vela 5.2.0"
U55, U85 = ("ethos-u55-*", "ethos-u65-*"), ("ethos-u85-*",)


class Rule(Struct, frozen=True):
    name: str
    kind: Kind
    phase: Phase
    """When it runs, which also says what its sites are."""
    match: Match
    summary: str
    """The form that it matches and what goes wrong without it, for docs/rules.md."""
    written_for: str
    """The tool and version that have the fault. The rule stays on for others, since its proof holds anyway."""
    npus: tuple[str, ...] = ()
    """Patterns for the accelerators that it is for. With none, it is for every target."""
    vela_flags: tuple[str, ...] = ()

    def apply(self, change: Change) -> Sequence[str] | None:
        return change()

    def is_for(self, npu: str | None) -> bool:
        return not self.npus or any(fnmatchcase(npu or "", pattern) for pattern in self.npus)


def rewrite(phase: Phase = "exported", npus: tuple[str, ...] = ()) -> Callable[[Match], Rule]:
    """Makes a rule of a match function, which also gives its name and its summary."""
    return lambda match: Rule(match.__name__, "rewrite", phase, match, summary_of(match), EXECUTORCH, npus)


def refinement(match: Match) -> Rule:
    return Rule(match.__name__, "refinement", "calibrated", match, summary_of(match), EXECUTORCH)


def summary_of(function: Callable[..., Any]) -> str:
    """The first paragraph of its docstring."""
    return inspect.cleandoc(function.__doc__ or "").partition("\n\n")[0].replace("\n", " ")


def rules_in(package: str, path: Iterable[str]) -> tuple[Rule, ...]:
    """The rules of a package, by the names of its files and then in the order in which each defines them."""
    found: dict[str, Rule] = {}
    names = sorted(module.name for module in pkgutil.iter_modules(path))
    # The package imports them itself, or every stage that imports this module would depend on all rules' imports.
    home = __import__(package, {"__name__": package}, fromlist=names)
    for name in names:
        for rule in vars(getattr(home, name)).values():
            if isinstance(rule, Rule) and found.setdefault(rule.name, rule) is not rule:
                raise ValueError(f"two rules are named {rule.name}")
    return tuple(found.values())


class Driver:
    """Applies the rules that are on, and keeps the record of one stage."""

    def __init__(self, rules: Iterable[Rule], choice: RuleChoice, npu: str | None = None) -> None:
        self.rules = [rule for rule in rules if choice.allows(rule.name) and rule.is_for(npu)]
        self.declined: list[Declined] = []
        self._changes: list[tuple[str, Sequence[str]]] = []

    @property
    def applied(self) -> tuple[AppliedRewrite, ...]:
        """A rule that patches a pass learns its places only as the pass runs, so they are read this late."""
        return tuple(AppliedRewrite(name, place) for name, places in self._changes for place in places)

    def run(self, phase: Phase, sites: Callable[[], Iterable[tuple[str, Any]]]) -> bool:
        """Tries each rule on each site, which comes with the name of its place. Returns whether any rule applied."""
        before = len(self._changes)
        for rule in (rule for rule in self.rules if rule.phase == phase):
            for place, site in sites():
                if isinstance(found := rule.match(site), str):
                    self.declined.append(Declined(rule.name, place, found))
                elif found:
                    places = rule.apply(found)
                    self._changes.append((rule.name, [place] if places is None else places))
        return len(self._changes) > before
