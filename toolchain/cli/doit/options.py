"""The options of the commands that build, in doit's form, and what they mean for a build."""

from typing import Any

from doit.cmd_run import opt_always, opt_num_process
from msgspec.structs import replace

from toolchain.cli.doit.parsing import option
from toolchain.goals.context import Options
from toolchain.goals.verbs import VERBS
from toolchain.plan.shards import Shard
from toolchain.spec.errors import UsageError

_TIMEOUT = option("timeout", float, "seconds for one action")
BUILD_OPTIONS = (opt_always, opt_num_process, _TIMEOUT)
VERB_OPTIONS = tuple(
    option(declared.name, bool if declared.is_flag else str, f"for {name}: {declared.purpose}")
    for name, verb in VERBS.items()
    for declared in verb.options
)
SHARED_OPTIONS = (
    _TIMEOUT,
    option("strict", bool, "any not-run fails the run", False),
    option("shard", str, "I/N: only the Ith of N parts of the cases, from 1"),
    option("trace", bool, "write a Chrome trace of the run to build/trace.json", False),
    option("foreground", bool, "run one case anew on this terminal, for prints and breakpoint(); --pdb too", False),
)
"""The options that every verb has beyond doit's own."""


def given(params: Any, name: str) -> Any:
    """None unless the command line sets it."""
    return params[name] if name in params._non_default_keys else None


def build_options(params: Any) -> Options:
    if params["num_process"] < 0 or (params["timeout"] is not None and not 0 < params["timeout"] <= 10**7):
        raise UsageError("-n and --timeout take a positive number")
    options = Options(
        jobs=1 if given(params, "num_process") == 0 else params["num_process"] or None,
        always=params["always"],
        timeout=params["timeout"],
        keep_going=given(params, "continue") is not False,
        strict=params.get("strict", False),
        trace=params.get("trace", False),
        shard=None if params.get("shard") is None else Shard.parse(params["shard"]),
        of_verbs=verb_options(params),
    )
    if debugging := "pdb" if params.get("pdb") else "foreground" if params.get("foreground") else None:
        return replace(options, debugging=debugging, jobs=1, always=True, use_shared_cache=False, use_cluster=False)
    return options


def verb_options(params: Any) -> dict[str, str]:
    names = (declared["name"] for declared in VERB_OPTIONS)
    return {name: params[name] for name in names if params.get(name)}
