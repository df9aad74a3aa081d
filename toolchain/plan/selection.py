"""Finds the cases and targets that a selector means. One that means none is an error, never a quiet success."""

from collections.abc import Callable

from msgspec import Struct

from toolchain.config.target_files import NPU_TARGETS
from toolchain.config.workspace import Workspace
from toolchain.spec.errors import NoMatchError, UsageError, suggestion
from toolchain.spec.listing import ListedCase, Listing
from toolchain.spec.names import matches
from toolchain.spec.target import Target

ANY = "*"
ListedModels = dict[str, Listing | None]
"""None for a model whose file could not be listed."""


class Selector(Struct, frozen=True):
    """VERB[:MODEL][:CASE][:TARGET], taken apart."""

    text: str
    verb: str
    parts: tuple[str, ...]


class Pick(Struct, frozen=True):
    model: str
    case: ListedCase
    target: Target


class Selection(Struct, frozen=True):
    picks: list[Pick]
    listings: ListedModels
    patterns: tuple[str, str, str]
    """The patterns that matched the model, the case and the target."""

    @property
    def names_target(self) -> bool:
        return self.patterns[2] != ANY


def select(selector: Selector, workspace: Workspace, list_models: Callable[[list[str]], ListedModels]) -> Selection:
    if not workspace.models:
        raise UsageError(f"there is no model file in {workspace.root / 'models'}; `lowerit init` writes an example")
    parts = selector.parts
    names_target_alone = len(parts) == 1 and _means_target(selector, list(workspace.models), "model", workspace)
    model = ANY if names_target_alone or not parts else parts[0]
    models = _matching(model, list(workspace.models))
    if not models:
        known = [*workspace.models, *(workspace.targets.names if len(parts) == 1 else ())]
        what = "model or target" if len(parts) == 1 else "model"
        raise NoMatchError(f"{selector.text}: no {what} matches {model}.{suggestion(model, known)}")
    if len(parts) == 3 and not _matching(parts[2], workspace.targets.names) and parts[2] not in NPU_TARGETS:
        hint = suggestion(parts[2], workspace.targets.names)
        raise NoMatchError(f"{selector.text}: no target matches {parts[2]}.{hint}")

    listings = list_models(models)
    usable = {name: listing for name, listing in listings.items() if listing and (name == model or not listing.slow)}
    case_names = [case.name for listing in usable.values() for case in listing.cases]
    case, target = ANY, parts[0] if names_target_alone else ANY
    if len(parts) == 3:
        case, target = parts[1:]
    elif len(parts) == 2:
        means_target = _means_target(selector, case_names, "case", workspace)
        case, target = (ANY, parts[1]) if means_target else (parts[1], ANY)

    targets = [workspace.targets[name] for name in _matching(target, workspace.targets.names)]
    cases = [(name, listed) for name in usable for listed in usable[name].cases if matches(case, listed.name)]
    picks = [Pick(name, listed, target) for name, listed in cases for target in targets if listed.runs_on(target)]
    for name, listed in cases:
        own = (listed.npu or "").removeprefix("ethos-")
        is_unserved = own and target == ANY and not any(map(listed.runs_on, targets))
        if own in NPU_TARGETS and own not in workspace.targets.names and (is_unserved or target == own):
            picks.append(Pick(name, listed, workspace.targets[own]))
    if not picks and all(listings.values()):
        if not usable:
            raise NoMatchError(
                f"{selector.text}: only slow models match, and those run only by name: {', '.join(models)}"
            )
        if not cases:
            known = [*case_names, *(workspace.targets.names if len(parts) == 2 else ())]
            raise NoMatchError(f"{selector.text}: no case of {model} matches {case}.{suggestion(case, known)}")
        for name, listed in ((name, listed) for name, listed in cases if listed.kind != "graph"):
            npus = " or ".join(sorted({str(one.config.ethos_u.accelerator or "no Ethos-U") for one in targets}))
            if listed.npu or not any(one.config.backend == "ethos-u" for one in targets):
                wanted = f"was compiled for an {listed.npu}" if listed.npu else "needs an Ethos-U"
                raise NoMatchError(f"{selector.text}: {name} {wanted}, but the target {target} has {npus}")
        patterns = sorted({pattern for _, listed in cases for pattern in listed.targets or ()})
        raise NoMatchError(
            f"{selector.text}: no selected case has the target {target}; they have {', '.join(patterns)}"
        )
    selected = {name: listing for name, listing in listings.items() if name in usable or not listing}
    return Selection(picks, selected, (model, case, target))


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if matches(pattern, name)]


def _means_target(selector: Selector, rivals: list[str], rival_kind: str, workspace: Workspace) -> bool:
    *before, last = selector.parts
    targets = [] if last == ANY else _matching(last, workspace.targets.names)
    if targets and (others := _matching(last, rivals)):
        as_rival = ":".join((selector.verb, *(*selector.parts, ANY, ANY)[:3]))
        as_target = ":".join((selector.verb, *(*before, ANY, ANY)[:2], last))
        raise UsageError(
            f"{selector.text}: {last} matches both the {rival_kind} {others[0]} and the target {targets[0]}; "
            f"write '{as_rival}' or '{as_target}'"
        )
    return bool(targets)
