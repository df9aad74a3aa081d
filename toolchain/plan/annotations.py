"""What is joined to a cached verdict when it is reported: source lines, fixes and the first bad layer."""

import msgspec
from msgspec.structs import replace

from toolchain.plan.chains import Chain
from toolchain.plan.remedies import fix_for
from toolchain.plan.session import Session
from toolchain.plan.workspace import BUILD
from toolchain.spec.diagnosis import Diagnosis
from toolchain.spec.facts import Exported, Layer
from toolchain.spec.result import Result, place


def annotated(result: Result, chain: Chain, session: Session) -> Result:
    diagnosed = session.builder.outcomes.get(chain.diagnosis) if chain.diagnosis else None
    if diagnosed and diagnosed.error:
        log = f"{BUILD}/{chain.folder}/diagnose.log"
        result.warnings.append(f"the layers could not be traced: {diagnosed.error.message}; see {log}")
    bad = diagnosis_of(chain, session).first_bad_layer if result.verdict == "fail" else None
    if not result.fallbacks and not bad:
        return result
    layers, sources = outline_of(chain, session)
    modules = {layer.node: layer.module or None for layer in layers}
    result.fallbacks = [
        replace(one, source=sources.get(one.node or ""), module=modules.get(one.node or ""), fix=fix_for(one))
        for one in result.fallbacks
    ]
    if bad:
        result.first_bad_layer = bad = replace(bad, source=sources.get(bad.node))
        layer = f"{bad.node} ({bad.operator}){place(bad.module, bad.source)}"
        result.message += f". The first bad layer is {layer}: {bad.figures}. Remedy: {bad.remedy}"
    return result


def diagnosis_of(chain: Chain, session: Session) -> Diagnosis:
    outcome = session.builder.outcomes.get(chain.diagnosis) if chain.diagnosis else None
    return msgspec.json.decode(outcome.report, type=Diagnosis) if outcome and outcome.report else Diagnosis()


def outline_of(chain: Chain, session: Session) -> tuple[tuple[Layer, ...], dict[str, str]]:
    """The layers of the exported graph, and their source lines."""
    facts, sources = (session.builder.read(chain.steps["export"], name) for name in ("export.json", "sources.json"))
    layers = msgspec.json.decode(facts, type=Exported).layers if facts else ()
    return layers, msgspec.json.decode(sources or b"{}", type=dict[str, str])
