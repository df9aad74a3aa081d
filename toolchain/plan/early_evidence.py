"""What the checks can tell from the stages that have run so far. It is only printed; verdicts come from `check`."""

import msgspec

from toolchain.checks.evidence import Evidence
from toolchain.engine.cache.store import DamagedBlobError
from toolchain.engine.graph.scheduler import Scheduler
from toolchain.engine.job import Job
from toolchain.pipeline import PIPELINE
from toolchain.plan.chain import Chain


def evidence_so_far(chain: Chain, scheduler: Scheduler) -> Evidence:
    """Raises DamagedBlobError if a file cannot be had."""
    builder, taken = scheduler.builder, PIPELINE["check"].taken
    inputs: dict[str, str] = {}
    for task in list(chain.tasks.values()):
        if (outcome := scheduler.outcomes.get(task)) and outcome.record:
            digests = {name: digest for name, digest in outcome.record.outputs.items() if name in taken}
            if damaged := [digest for digest in digests.values() if not builder.obtain([digest])]:
                raise DamagedBlobError(damaged[0])
            inputs |= {name: builder.store.blob_path(digest) for name, digest in digests.items()}
    return Evidence(Job(msgspec.json.encode(chain.setup.check_params()), inputs, "", 0))
