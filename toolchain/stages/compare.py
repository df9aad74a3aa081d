"""compare: the outputs of a model that was cut off, to whether they are wrong already."""

from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs
from toolchain.checks.steps import FLOAT_TOLERANCE, LOWERING_DB
from toolchain.engine.job import Job
from toolchain.spec.diagnosis import Compare, CutComparison

_MARGIN_DB = 3


def run(job: Job) -> None:
    params = job.params(Compare)
    found = "compiled.npz" if params.compiled else "reference.npz"
    wanted = "reference.npz" if params.compiled and "reference.npz" in job.inputs else "expected.npz"
    comparison = CutComparison(True, "the program faults")
    if found in job.inputs:
        reference, actual = (Outputs(job.inputs[name]).example[0] for name in (wanted, found))
        distance = Distance.between(reference, actual, params.grid)
        comparison = CutComparison(_is_bad(distance, params), distance.describe(distance.outliers(steps=1e-9)))
    job.write_json("comparison.json", comparison)


def _is_bad(distance: Distance, params: Compare) -> bool:
    if distance.grid is None:
        tolerance = FLOAT_TOLERANCE[params.narrowest_float]
        return bool(distance.outliers(tolerance, tolerance) if distance.is_float else distance.outliers())
    if params.compiled:
        return bool(distance.outliers(steps=1e-9))
    least_db = LOWERING_DB if params.worst_db is None else max(LOWERING_DB, params.worst_db + _MARGIN_DB)
    return bool(distance.outliers(steps=1)) and distance.snr_db < least_db
