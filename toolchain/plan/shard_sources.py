"""What a shard was built from. Shards that disagree on any of it are not parts of one run."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.cache.packages import ABSENT
from toolchain.engine.graph.goal import Outcomes
from toolchain.engine.observe.probes import EVERY_VARIABLE, OF_A_FILE, Probes, describe_question
from toolchain.plan.rules import tool_versions
from toolchain.spec.target import Target

# These differ between the machines of one run without any edit.
_OF_THE_MACHINE = ("env:HOME", "env:PATH", "env:PWD", "env:TMPDIR", "env:TEMP", "env:TMP", "env:XDG_")


def sources_of(outcomes: Outcomes, targets: Iterable[Target], probes: Probes) -> dict[str, str]:
    """The answers to the questions of the models' records, and a digest of each target and each tool's version."""
    sources = {
        f"tool:{name}": version for name, version in tool_versions({task.step.rule for task in outcomes}).items()
    }
    sources |= {f"target:{target.name}": _digest(target, probes) for target in targets}
    for outcome in outcomes.values():
        observed = outcome.record.observed if outcome.record else {}
        copies_the_environment = f"env:{EVERY_VARIABLE}" in observed
        for question, answer in observed.items():
            kind, _, subject = question.partition(":")
            is_local = not subject or subject.startswith("/") or question.startswith(_OF_THE_MACHINE)
            if not is_local and not (kind == "env" and copies_the_environment):
                sources[question] = answer
    return sources


def changed_since(sources: dict[str, str], probes: Probes) -> str | None:
    """A file that a shard has read and that is different here. The job that merges need not have the models' data."""
    for question, answer in sources.items():
        if question.startswith(OF_A_FILE) and probes.answer(question) not in (answer, ABSENT):
            return describe_source(question)
    return None


def describe_source(question: str) -> str:
    kind, _, subject = question.partition(":")
    return f"the {kind} {subject}" if kind in ("tool", "target") else describe_question(question)


def _digest(target: Target, probes: Probes) -> str:
    """The files that it names count by their content, since their paths are each machine's own."""
    config = target.config
    for (section, key), path in config.files.items():
        digested = replace(getattr(config, section), **{key: probes.answer(f"file:{path}")})
        config = replace(config, **{section: digested})
    return digest_bytes(msgspec.json.encode((target.lineage, config), order="deterministic"))
