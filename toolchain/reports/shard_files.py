"""What a shard leaves for `doit merge`, and how those files are joined into the results of one whole run."""

import math
from pathlib import Path

import msgspec
from msgspec import Struct

from toolchain.config.json_files import load_versioned
from toolchain.config.workspace import BUILD
from toolchain.engine.cache.digests import digest_lines
from toolchain.engine.graph.build_folder import BuildFolder
from toolchain.engine.observe.probes import Probes
from toolchain.plan.selection import Selection
from toolchain.plan.shard_sources import changed_since, describe_source
from toolchain.plan.shards import Shard
from toolchain.reports.last_run import LastRun
from toolchain.reports.run_record import Details
from toolchain.spec.errors import FAILURE, UsageError
from toolchain.spec.result import nothing_ran

FORMAT = 1
FOLDER = "_shards"


class Summary(Struct, frozen=True):
    """All that the reports are made from."""

    run: LastRun
    verbs: dict[str, str]
    unreached: int
    details: Details


class ShardFile(Struct, frozen=True):
    format: int
    shard: Shard
    selection: str
    """A digest of all that the shards share out between them."""
    positions: dict[str, int]
    """Where each result would stand in the unsharded run."""
    summary: Summary = msgspec.field(name="ending")
    sources: dict[str, str] = {}
    """What its results were built from: files that models read, targets and tools."""


def file_name(shard: Shard) -> str:
    return f"shard-{shard.index}-of-{shard.count}.json"


def write_shard(
    summary: Summary,
    shard: Shard,
    wholes: list[Selection],
    selectors: list[str],
    sources: dict[str, str],
    folder: BuildFolder,
) -> str:
    """`wholes` are what all shards select together, and `selectors` how it was asked for. Returns a line."""
    names: list[str] = []
    for whole in wholes:
        names += (model for model, listing in whole.listings.items() if listing is None)
        names += (f"{pick.model}:{pick.case.name}:{pick.target.name}" for pick in whole.picks)
    own = {result.name for result in summary.run.results}
    positions = {name: position for position, name in enumerate(dict.fromkeys(names)) if name in own}
    shard_file = ShardFile(FORMAT, shard, digest_lines([*names, *selectors]), positions, summary, sources)
    folder.show_text(FOLDER, file_name(shard), {file_name(shard): msgspec.json.encode(shard_file) + b"\n"})
    cases = {(pick.model, pick.case.name) for whole in wholes for pick in whole.picks}
    share = f"{sum(shard.holds(*case) for case in cases)} of the {len(cases)} cases"
    return f"Shard {shard} has {share}. Wrote {BUILD}/{FOLDER}/{file_name(shard)}"


def load_shards(places: list[Path], probes: Probes) -> list[ShardFile]:
    """Refuses all but one whole set, since a merged report must never be silent about a missing shard."""
    paths = [path for place in places for path in (sorted(place.rglob("shard-*.json")) if place.is_dir() else [place])]
    if not paths:
        raise UsageError(f"there is no shard-I-of-N.json in {', '.join(map(str, places))}; `--shard I/N` writes one")
    shards = {path: load_versioned(path, ShardFile, FORMAT, "a shard's results") for path in dict.fromkeys(paths)}
    first, found = paths[0], dict[int, Path]()
    for path, file in shards.items():
        if file.shard.count != shards[first].shard.count:
            raise UsageError(f"{first} and {path} split the cases into different numbers of shards")
        if file.selection != shards[first].selection:
            raise UsageError(f"{first} and {path} are of different selectors, models or cases")
        if found.setdefault(file.shard.index, path) != path:
            raise UsageError(f"{found[file.shard.index]} and {path} are both the shard {file.shard}")
    count = shards[first].shard.count
    if len(found) < count:
        missing = next(index for index in range(1, count + 1) if index not in found)
        raise UsageError(f"the shard {missing}/{count} is missing; there are {len(found)} of {count}")
    _refuse_other_sources(shards, probes)
    return [shards[found[index]] for index in sorted(found)]


def _refuse_other_sources(shards: dict[Path, ShardFile], probes: Probes) -> None:
    first_seen: dict[str, Path] = {}
    for path, shard in shards.items():
        for question, answer in shard.sources.items():
            if shards[other := first_seen.setdefault(question, path)].sources[question] != answer:
                raise UsageError(
                    f"{other} and {path} were built with different versions of {describe_source(question)}"
                )
    for path, shard in shards.items():  # No other shard need have read the file that was edited.
        if changed := changed_since(shard.sources, probes):
            raise UsageError(f"{changed} has changed since {path} was built")


def merged(shards: list[ShardFile]) -> Summary:
    """Every shard lists every model, so those actions, and their errors, are taken once."""
    positions = {name: position for shard in shards for name, position in shard.positions.items()}
    summaries = [shard.summary for shard in shards]
    runs = [summary.run for summary in summaries]
    results = {result.name: result for run in runs for result in run.results}
    reported = (action for run in runs[::-1] for action in run.actions)
    actions = {(action.stage, action.model, action.case, action.target, action.task): action for action in reported}
    tested = [results[name] for one in summaries for name, verb in one.verbs.items() if verb in ("test", "report")]
    status = FAILURE if nothing_ran(tested) else 0
    whole = LastRun(
        actions=list(actions.values()),
        results=sorted(results.values(), key=lambda result: positions.get(result.name, math.inf)),
        exit_status=max(status, *(run.exit_status for run in runs)),
        seconds=max(run.seconds for run in runs),
        warnings=list(dict.fromkeys(warning for run in runs for warning in run.warnings)),
    )
    verbs, details = dict[str, str](), Details()
    for summary in summaries:
        verbs |= summary.verbs
        details.results.update(summary.details.results)
        details.outlines.update(summary.details.outlines)
        details.tools.update(summary.details.tools)
    return Summary(whole, verbs, sum(summary.unreached for summary in summaries), details)
