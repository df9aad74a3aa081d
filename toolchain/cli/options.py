"""The options of the commands that build, in doit's form, and what they mean for a session."""

from typing import Any

from doit.cmd_run import opt_always, opt_num_process

from toolchain.plan.session import Options
from toolchain.plan.shards import Shard
from toolchain.spec.errors import UsageError


def option(name: str, kind: type, purpose: str) -> dict[str, Any]:
    return {"name": name, "long": name, "type": kind, "default": None, "help": purpose}


def flag(name: str, purpose: str) -> dict[str, Any]:
    return option(name, bool, purpose) | {"default": False}


_TIMEOUT = option("timeout", float, "seconds for one action")
BUILD_OPTIONS = (opt_always, opt_num_process, _TIMEOUT)
RUN_OPTIONS = (
    _TIMEOUT,
    flag("strict", "any not-run fails the run"),
    option("shard", str, "I/N: only the Ith of N parts of the cases, from 1"),
    flag("trace", "write a Chrome trace of the run to build/trace.json"),
    option("sweep", str, "for sweep: the file of configurations [default: sweep.toml]"),
    option("pick", str, "for sweep: print the target file of this configuration"),
)
"""Those that `run` has beyond doit's own."""


def given(params: Any, name: str) -> Any:
    """None unless the command line sets it."""
    return params[name] if name in params._non_default_keys else None


def session_options(params: Any) -> Options:
    if params["num_process"] < 0 or (params["timeout"] is not None and not 0 < params["timeout"] <= 10**7):
        raise UsageError("-n and --timeout take a positive number")
    jobs = 1 if given(params, "num_process") == 0 else params["num_process"]
    shard = None if params.get("shard") is None else Shard.parse(params["shard"])
    return Options(jobs or None, params["always"], params["timeout"], params.get("sweep"), shard)
