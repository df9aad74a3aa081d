"""Which of a step's files may go to a shared cache, when its case has calibration or held-out samples."""

from collections.abc import Iterable

from toolchain.config.stage import Stage
from toolchain.engine.graph.step import Feed

# These hold the model, its example input, or figures over all samples. A new file stays private until it is named here.
_WITHOUT_SAMPLES = frozenset(
    (
        *("exported.pt2", "rewritten.pt2", "quantized.pt2", "source.bin"),
        *("export.json", "rewrite.json", "quantize.json", "execute.json", "score.json", "verdict.json"),
        *("bundle.json", "layers.json", "comparison.json", "reduce.json", "shrink.json", "data.json", "measured.json"),
    )
)


def shareable(stage: Stage, feeds: Iterable[Feed]) -> frozenset[str] | None:
    """`Step.shareable` for a stage of such a case. One that takes only graphs, such as `lower`, is shared whole."""
    reads_samples = stage.runs_users_code or any(
        feed.step.shareable is not None and not feed.names <= feed.step.shareable for feed in feeds
    )
    return _WITHOUT_SAMPLES if reads_samples else None
