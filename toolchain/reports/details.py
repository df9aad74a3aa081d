"""What the HTML page shows beyond the results themselves."""

from typing import Any

import msgspec

from toolchain.plan.annotations import diagnosis_of, outline_of
from toolchain.plan.chains import Chain
from toolchain.plan.session import Session


class Details(msgspec.Struct, frozen=True):
    results: dict[str, dict[str, Any]] = {}
    """By the name of a result."""
    outlines: dict[str, Any] = {}
    """Targets share their case's outline, which is most of the data."""

    def add(self, chain: Chain, session: Session) -> None:
        if not chain.steps:
            return
        case = f"{chain.model}/{chain.case.name}"
        if case not in self.outlines:
            layers, sources = outline_of(chain, session)
            self.outlines[case] = [msgspec.to_builtins(one) | {"source": sources.get(one.node)} for one in layers]
        folder, steps = session.builder.folder, [*chain.steps.values(), *chain.extras.values()]
        paths = [f"{step.folder}/{name}" for step in steps for name in folder.stamp(step.folder, step.label).files]
        files = [*paths, f"{chain.folder}/result.json"]
        self.results[chain.name] = {"layer_snr_db": diagnosis_of(chain, session).snr_db, "files": files}
