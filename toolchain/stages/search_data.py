"""search_data: the samples that `doit tune` judges by, in the place of the held-out ones, which it must not see."""

from itertools import islice

from toolchain.checks.outputs import save_outputs
from toolchain.data.samples import count_samples, evaluate, read_samples, write_samples
from toolchain.engine.job import Job
from toolchain.fx import graphs
from toolchain.spec.tuning import GivenData, WantedData

# Calls that carry state cannot be picked from here and there.
_MOST_CALLS = 1000
_FEWEST_TO_SPLIT, _ONE_IN = 12, 4


def run(job: Job) -> None:
    """Takes the example inputs, and as many calibration samples as its parameter says, spread over them all."""
    wanted, samples = job.params(WantedData), [next(read_samples(job.inputs["inputs.samples"]))]
    most, is_split = wanted.samples, False
    if path := job.inputs.get("calibration.samples"):
        count, has_streams = count_samples(path), any(call.continues for call in read_samples(path))
        # Ranges and weights fit the samples that chose them, so those that judge are kept apart where there are enough.
        is_split = bool(most) and wanted.may_split and not has_streams and count >= _FEWEST_TO_SPLIT
        step = max(-(-count // (most or 1)), _ONE_IN if is_split else 1)
        samples += islice(read_samples(path), 0, *((_MOST_CALLS, 1) if has_streams else (None, step))) if most else ()
        others = (call for number, call in enumerate(read_samples(path)) if number % step or not is_split)
        write_samples(job.outputs / "calibration.samples", others)
    program = graphs.load_graph(job.inputs["exported.pt2"])
    write_samples(job.outputs / "inputs.samples", samples)
    save_outputs(job.outputs / "float.npz", evaluate(graphs.runnable(program), program.call_spec.in_spec, samples))
    job.write_json("data.json", GivenData("calibration.samples" in job.inputs, is_split))
