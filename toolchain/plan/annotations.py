"""What is joined to a cached verdict when it is reported: source lines, fixes, the first bad layer, a bundle."""

import msgspec
from msgspec.structs import replace

from toolchain.config.workspace import BUILD
from toolchain.engine.graph.step import Outcome
from toolchain.plan.chains import Chain
from toolchain.plan.remedies import fix_for
from toolchain.plan.session import Session
from toolchain.spec.bundle import BUNDLE_FOLDER
from toolchain.spec.diagnosis import Diagnosis
from toolchain.spec.result import Result, place
from toolchain.spec.stage_reports import Exported, Layer


def annotated(result: Result, chain: Chain, session: Session) -> Result:
    if (bundled := _outcome("bundle", chain, session)) and bundled.report and result.verdict == "pass":
        result.bundle = f"{BUILD}/{chain.folder}/{BUNDLE_FOLDER}"
        result.warnings += msgspec.json.decode(bundled.report, type=list[str])
    diagnosed = _outcome("diagnose", chain, session)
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
    outcome = _outcome("diagnose", chain, session)
    return msgspec.json.decode(outcome.report, type=Diagnosis) if outcome and outcome.report else Diagnosis()


def _outcome(stage: str, chain: Chain, session: Session) -> Outcome | None:
    return session.builder.outcomes.get(chain.extras[stage]) if stage in chain.extras else None


def outline_of(chain: Chain, session: Session) -> tuple[tuple[Layer, ...], dict[str, str]]:
    """The layers of the exported graph, and their source lines."""
    facts, sources = (session.builder.read(chain.steps["export"], name) for name in ("export.json", "sources.json"))
    layers = msgspec.json.decode(facts, type=Exported).layers if facts else ()
    return layers, msgspec.json.decode(sources or b"{}", type=dict[str, str])
